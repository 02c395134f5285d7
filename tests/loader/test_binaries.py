"""PTX, cubins, fatbins, objects and programs."""

import random
import re
import struct

import pytest

from drywarp.errors import Error
from drywarp.loader import load_code
from drywarp.loader.cuda import toolkit
from drywarp.loader.cuda.from_binary import runs_on
from drywarp.loader.request import Target

PTX = """\ufeff// café\r
.version 8.0\r
.target sm_80\r
.address_size 64\r
.visible .entry store(.param .u64 out) {\r
  .reg .b64 %address;\r
  ld.param.u64 %address, [out];\r
  st.global.u32 [%address], 77;\r
  ret;\r
}\r
"""


@pytest.fixture(scope="module")
def built(tool, tmp_path_factory):
    """A folder with fatbins of a kernel that stores its `__CUDA_ARCH__`, and their parts."""
    folder = tmp_path_factory.mktemp("binaries")
    source = folder / "arch.cu"
    source.write_text(
        "__global__ void k(int* out) {\n#ifdef __CUDA_ARCH__\n*out = __CUDA_ARCH__;\n#endif\n}"
    )
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in ("75", "80", "100f", "120")]
    targets += ["-gencode=arch=compute_80,code=compute_80"]
    tool("nvcc", "-fatbin", *targets, source, "-o", folder / "without.fatbin")
    targets += ["-gencode=arch=compute_90a,code=sm_90a"]
    tool("nvcc", "-fatbin", *targets, source, "-o", folder / "all.fatbin")
    tool("nvcc", "-cubin", "-G", "-arch=sm_80", source, "-o", folder / "debug.cubin")
    return folder


def stored(code):
    """The constant that a kernel stores. The compiler may write it as a pair of halves."""
    for text in (each.text for each in code.listing):
        if match := re.fullmatch(r"(?:IMAD\.)?MOV.* (0x\w+)", text):
            return int(match[1], 16)
        if match := re.fullmatch(r"HFMA2.*, 0, ([\d.e-]+)", text):
            return int.from_bytes(struct.pack("<e", float(match[1])), "little")
    return None


@pytest.mark.parametrize(
    ("arch", "value"),
    [("sm_75", 750), ("sm_86", 800), ("sm_90", 900), ("sm_100", 1000), ("sm_120", 1200)],
)
def test_the_right_image_of_a_fatbin(built, arch, value):
    assert stored(load_code(built / "all.fatbin", arch)) == value


def test_ptx_is_compiled_when_no_cubin_fits(built):
    code = load_code(built / "without.fatbin", "sm_90")
    assert (stored(code), code.arch) == (800, "sm_90a")
    assert "PTX for sm_80" in code.notes[0]
    assert [(each.name, each.size) for each in code.parameters] == [(None, 8)]


@pytest.mark.parametrize(
    ("target", "cubin_runs_on", "ptx_runs_on"),
    [
        ("sm_70", [], [75, 80, 86, 90, 100, 103, 120]),
        ("sm_80", [80, 86], [80, 86, 90, 100, 103, 120]),
        ("sm_86", [86], [86, 90, 100, 103, 120]),
        ("sm_100a", [100], [100]),
        ("sm_100f", [100, 103], [100, 103]),
    ],
)
def test_compatibility(target, cubin_runs_on, ptx_runs_on):
    gpus = [75, 80, 86, 90, 100, 103, 120]
    assert [sm for sm in gpus if runs_on(Target.parse(target), sm, is_ptx=False)] == cubin_runs_on
    assert [sm for sm in gpus if runs_on(Target.parse(target), sm, is_ptx=True)] == ptx_runs_on


def test_a_debug_cubin_gives_names_but_runs_only_on_its_family(built):
    assert load_code(built / "debug.cubin", "sm_89").parameters[0].name == "out"
    with pytest.raises(Error, match="no code to load for sm_90; it holds sm_80"):
        load_code(built / "debug.cubin", "sm_90")


def test_ptx_is_its_own_source(write):
    code = load_code(write("store.ptx", PTX), "sm_86")
    (store,) = (each for each in code.listing if each.text.startswith("STG"))
    (place,) = store.locations
    assert stored(code) == 77
    assert "st.global" in code.sources[place.file].split("\n")[place.line - 1]

    with pytest.raises(Error, match=r"bad\.ptx, line 8"):
        load_code(write("bad.ptx", PTX.replace("st.global", "st.nowhere")), "sm_86")


def test_separately_compiled_objects_and_their_program(tool, write, tmp_path):
    main = write(
        "main.cu",
        "__device__ int f(int);\n__global__ void k(int* x) { *x = f(*x); }\nint main() {}",
    )
    other = write("other.cu", "__device__ int f(int x) { return x + 1; }")
    tool("nvcc", "-dc", "-arch=sm_80", main, other, "-odir", tmp_path)
    objects = [tmp_path / "main.o", tmp_path / "other.o"]
    libraries = f"-L{toolkit.find(toolkit.NVRTC).parent}"  # CUDA 13.0's nvcc looks in lib64
    tool("nvcc", "-arch=sm_80", libraries, *objects, "-o", tmp_path / "my program")
    tool("nvcc", "-lib", *objects, "-o", tmp_path / "library.a")

    assert load_code(tmp_path / "my program", "sm_80").labels["_Z1fi"] > 0
    assert load_code(tmp_path / "library.a", "sm_90").labels["_Z1fi"] > 0  # from its PTX
    with pytest.raises(Error, match=r"(?s)does not link.*_Z1fi"):
        load_code(objects[0], "sm_80")


@pytest.mark.parametrize("name", ["all.fatbin", "debug.cubin"])
def test_every_truncation_gets_one_message(built, write, name):
    whole = (built / name).read_bytes()
    for length in [3, 19, 63, len(whole) - 1, *random.Random(1).sample(range(1, len(whole)), 12)]:
        with pytest.raises(Error, match=r"truncated|damaged"):
            load_code(write(f"cut-{name}", whole[:length]), "sm_80")


def test_a_damaged_section_table_gets_one_message(built, write):
    image = bytearray((built / "debug.cubin").read_bytes())
    (table,) = struct.unpack_from("<Q", image, 0x28)
    image[table + 64 : table + 320] = random.Random(2).randbytes(256)
    with pytest.raises(Error, match="damaged"):
        load_code(write("damaged.cubin", bytes(image)), "sm_80")
