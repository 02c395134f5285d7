"""What the fuzzer has found, each cut down to its cause."""

import contextlib
import io
import struct

import pytest
from elftools.elf.elffile import ELFFile
from fuzz.binaries import saxpy_for_amd
from fuzz.texts import command, compiled_saxpy
from msgspec.structs import replace
from support import KERNELS, code_of

import drywarp
from drywarp.loader.code_object import ListedInstruction


def sass(*lines, **changes):
    return drywarp.Kernel(replace(code_of([*lines, "EXIT"]), **changes), "a100")


def gcn(*lines):
    listing = tuple(ListedInstruction(8 * i, text, bytes(8)) for i, text in enumerate(lines))
    code = drywarp.load(KERNELS / "saxpy.cu", "mi300x").code
    return drywarp.Kernel(replace(code, listing=listing, labels={}, parameters=()), "mi300x")


@pytest.mark.parametrize("method", ["run", "profile"])
def test_a_wave_with_no_lane_enabled_stops_at_the_end_of_the_code(method):
    with pytest.raises(drywarp.Unsupported, match="past the end"):
        getattr(gcn("s_mov_b64 exec, 0"), method)(grid=1, block=64)


@pytest.mark.parametrize(
    ("build", "line"),
    [
        (sass, "PLOP3.LUT P0, PT, PT, PT, PT, 0xffffffffffffffff, 0x0"),
        (sass, "ULDC.64 UR4, c[0x7fffffff][0x160]"),
        (sass, "MOV R1, c[0x0][R2+R3]"),
        (sass, "HMMA.16x8x0.F32 R8, R12, R16, R8"),
        (sass, "MOV R1, [R2\nR3]"),
        (gcn, "ds_write_b18446744073709551615 v0, v1"),
        (sass, "HMMA.16x8x999.F32 R8, R12, R16, R8"),
        (gcn, "v_min3_f64 v[0:1], v[2:3], v[4:5], v[6:7]"),
        (gcn, "ds_add_u24 v0, v1"),
        (gcn, "v_mfma_f32_4x4x1_300b_f32 v[0:3], v4, v5, 0"),
        (gcn, "v_mfma_f32_4x4x1_16b_f32 v[0:3], v4, v5, 0 cbsz:8"),
        (gcn, "v_mfma_f32_4x4x1_16b_f32 v[0:3], v4, v5, 0 abid:4096"),
        (gcn, "v_cmp_class_f22_e32 vcc, v0, v1"),
        (gcn, "v_mov\nb32 v0, v1"),
    ],
)
def test_a_form_that_no_lifter_foresaw_is_refused(build, line):
    with pytest.raises(drywarp.Unsupported):
        build(line).run(grid=1, block=32)
    with contextlib.suppress(drywarp.Unsupported):  # it may have no need of the result
        build(line).profile(grid=1, block=32)


@pytest.mark.parametrize(
    ("attribute", "message"),
    [({"stack": 0xFFFFFFFE}, "512 KiB"), ({"parameter_base": 16}, "damaged")],
)
def test_attributes_that_no_driver_would_take(attribute, message):
    with pytest.raises(drywarp.Error, match=message):
        sass(**attribute).run(grid=1, block=32)


def test_a_table_of_files_that_lacks_its_names(tmp_path):
    image = bytearray(saxpy_for_amd())
    start = ELFFile(io.BytesIO(image)).get_section_by_name(".debug_line")["sh_offset"]
    formats = image.index(b"\x01\x1f\x02\x0f", start)  # a path, and then its folder
    image[formats] = 3  # a time stamp
    (tmp_path / "k.co").write_bytes(image)
    with pytest.raises(drywarp.Error, match="damaged"):
        drywarp.load(tmp_path / "k.co", "mi300x")


def test_a_scalar_load_far_outside_the_arguments_is_a_fault():
    kernel = gcn("s_load_dword s4, s[0:1], 0xffffffffff", "s_endpgm")
    with pytest.raises(drywarp.Error):
        kernel.run(grid=1, block=64)
    with contextlib.suppress(drywarp.Error):  # it has no need of the result
        kernel.profile(grid=1, block=64)


def test_a_number_that_python_will_not_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["profile", "saxpy.cu", "1", "1", "--grid=1", "--block=1", "--set"]
    with compiled_saxpy(), pytest.raises(drywarp.Error, match=r"l2\.latency"):
        command([*words, "l2.latency=" + "9" * 5000])


def test_an_array_whose_header_is_cut_short(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with compiled_saxpy(), pytest.raises(drywarp.Error, match="not a whole array"):
        (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", 4) + b"{'a\n")
        command(["run", "saxpy.cu", "1", "1", "@x.npy", "--grid=1", "--block=1"])
