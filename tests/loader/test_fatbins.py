"""Our readers of fatbins and ELF tables, against what fatbinary packed, and pyelftools."""

import pytest

from drywarp.errors import Error
from drywarp.loader import load_code, names
from drywarp.loader.cuda import fatbin
from drywarp.loader.cuda.cubin import Cubin

PTX = """.version 9.0
.target sm_{}
.address_size 64
// .entry commented_out()
.global .u32 counter;
.visible .entry store(.param .u64 out) {{
  .reg .b64 %address;
  ld.param.u64 %address, [out];
  st.global.u64 [counter], %address;
  ret;
}}
"""
TARGETS = ("80", "90a", "100f")
COMPRESSIONS = ("none", "speed", "size")  # the second is LZ4, and the third Zstandard


@pytest.fixture(scope="module")
def built(tool, tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("fatbins"), []
    for sm in TARGETS:
        (folder / f"{sm}.ptx").write_text(PTX.format(sm))
        tool("ptxas", f"-arch=sm_{sm}", folder / f"{sm}.ptx", "-o", folder / f"{sm}.cubin")
        images += [f"--image3=kind=elf,sm={sm},file={folder}/{sm}.cubin"]
        images += [f"--image3=kind=ptx,sm={sm},file={folder}/{sm}.ptx"]
    for mode in COMPRESSIONS:
        options = ["--compress-all", f"--compress-mode={mode}"] if mode != "none" else []
        tool("fatbinary", f"--create={folder}/{mode}.fatbin", *options, *images)
    return folder


@pytest.mark.parametrize(("mode", "flag"), [("none", 0), ("speed", 0x2000), ("size", 0x8000)])
def test_what_was_packed_comes_out(built, mode, flag):
    with fatbin.entries(built / f"{mode}.fatbin") as entries:
        cubins = {str(each.target): each.read() for each in entries if not each.is_ptx}
        texts = {str(each.target): each.read() for each in entries if each.is_ptx}
        assert {each.compression for each in entries if not each.is_ptx} == {flag}
    for sm in TARGETS:
        assert cubins[f"sm_{sm}"].rstrip(b"\0") == (built / f"{sm}.cubin").read_bytes().rstrip(
            b"\0"
        )
        assert f".target sm_{sm}".encode() in texts[f"sm_{sm}"]


@pytest.mark.parametrize("sm", TARGETS)
def test_tables_agree_with_pyelftools(built, sm):
    cubin = Cubin(built / f"{sm}.cubin")
    for number, section in cubin.sections_by_number.items():
        other = cubin.elf.get_section(number)
        assert (section.name, section.size) == (other.name, other["sh_size"])
    symbols = cubin.elf.get_section_by_name(".symtab").iter_symbols()
    expected = [(each.name, each["st_value"], each["st_size"]) for each in symbols]
    assert [(each.name, each.value, each.size) for each in cubin.symbols] == expected
    assert cubin.tables.kernels() == ["store"]


@pytest.mark.parametrize("before", [64, (32 << 10) - 3])
def test_a_fatbin_among_a_librarys_data_is_found(built, tmp_path, before):
    packed = (built / "speed.fatbin").read_bytes()
    lookalike = packed[:8] + b"\x48\x89\x07\x48\x8b\x45\xf8\xc3"  # a constant in host code
    path = tmp_path / "library.so"
    path.write_bytes((b"\x7fELF" + lookalike).ljust(before, b"\0") + packed + bytes(100))
    with fatbin.entries(path) as entries:
        assert len(entries) == 2 * len(TARGETS)
    if before == 64:
        assert load_code(path, "sm_90").arch == "sm_90a"


@pytest.mark.parametrize("mode", COMPRESSIONS[1:])
def test_damaged_compression_gets_one_message(built, tmp_path, mode):
    packed = bytearray((built / f"{mode}.fatbin").read_bytes())
    with fatbin.entries(built / f"{mode}.fatbin") as entries:
        for entry in entries:
            packed[entry.start : entry.start + 16] = b"\xff" * 16
    (tmp_path / "bad.fatbin").write_bytes(packed)
    with pytest.raises(Error, match=r"damaged.*decompressed"):
        load_code(tmp_path / "bad.fatbin", "sm_80")


def test_a_wrong_name_among_thousands_gets_the_nearest():
    symbols = [f"gemm_{m}x{n}_stage{k}" for m in range(20) for n in range(20) for k in range(5)]
    with pytest.raises(Error, match="Did you mean gemm_17x13_stage4,"):
        names.choose(symbols, "gem_17x13_stage4", "library.so")
