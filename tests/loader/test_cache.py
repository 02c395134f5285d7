"""The cache gives what a fresh build would."""

import subprocess
import sys

import pytest

from drywarp.loader import build, cache, load_code
from drywarp.loader.cuda import compilers
from drywarp.loader.options import parse_options
from drywarp.loader.request import Request
from drywarp.loader.source.includes import scan

KERNEL = "__global__ void k(int* out) { *out = VALUE; }\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DRYWARP_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def builds(monkeypatch):
    """The requests that were built. One real code object stands in for each result."""
    requests = []
    results = []
    real = build.build

    def record(request):
        requests.append(request)
        results.append(results[0] if results else real(request)[0])
        return results[0], scan(request).inputs

    monkeypatch.setattr(build, "build", record)
    return requests


def test_any_input_that_changes_builds_again(write, builds, tmp_path):
    source = write("k.cu", '#include "outer.h"\n' + KERNEL)
    write("lib/outer.h", '#include "deep/inner.h"\n')
    write("lib/deep/inner.h", "#define VALUE 1\n")
    arguments = {"arch": "sm_75", "include": [tmp_path / "lib"]}
    changes = [
        lambda: None,
        lambda: write("lib/deep/inner.h", "#define VALUE 2\n"),
        lambda: write("outer.h", "#define VALUE 3\n"),  # now found before the other
        lambda: write("k.cu", "#define VALUE 4\n" + KERNEL),
        lambda: arguments.update(defines={"OTHER": 1}),
        lambda: arguments.update(flags=["--use_fast_math"]),
        lambda: arguments.update(arch="sm_80"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert load_code(source, **arguments) == load_code(source, **arguments)
        assert len(builds) == count


def test_a_header_that_a_macro_names_is_watched(write):
    source = write("k.cu", '#define HEADER "my value.h"\n#include HEADER\n' + KERNEL)
    for value in (0x111, 0x222):
        write("my value.h", f"#define VALUE {value}\n")
        assert any(f"{value:#x}" in each.text for each in load_code(source, "sm_75").listing)


def test_a_damaged_full_or_unusable_cache_loses_nothing(write, builds, monkeypatch):
    source = write("k.cu", "#define VALUE 1\n" + KERNEL)
    code = load_code(source, "sm_75")
    (entry,) = cache.folder().iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-9], whole.replace(b"EXIT", b"TRAP")):
        entry.write_bytes(damaged)
        assert load_code(source, "sm_75") == code
    assert len(builds) == 4

    monkeypatch.setattr(cache, "MAX_BYTES", len(whole))
    load_code(source, "sm_75", "k")
    assert len(list(cache.folder().iterdir())) == 1

    monkeypatch.setenv("DRYWARP_CACHE_DIR", str(source))  # a file, where a folder is needed
    assert load_code(source, "sm_75") == code


def test_a_hit_needs_no_tool_and_no_elf_reader(write):
    source = write("k.cu", "#define VALUE 1\n" + KERNEL)
    load_code(source, "sm_75")
    script = (
        "import sys; from drywarp.loader import load_code; load_code(sys.argv[1], 'sm_75');"
        "print({'elftools', 'drywarp.loader.tools'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, source]) == b"set()\n"


@pytest.mark.parametrize(
    ("text", "needs_nvcc"),
    [
        ("#include <cuda_fp16.h>\n// #include <iostream>\n/* k<<<1, 1>>>(); */", False),
        ('#include "k.cu"\n#include "../scan/k.cu"', False),
        ('char quote = \'"\'; auto glob = "/*";\n#  include <iostream>', True),
        ("// old line ends\r__global__ void k() {}\r", True),
        ("#ifdef __NVCC__\n#endif", True),
    ],
)
def test_the_scan_of_includes(write, text, needs_nvcc):
    source = write("scan/k.cu", text)
    found = scan(Request.checked(source, "sm_90", None, parse_options(None, (), ())))
    assert compilers.needs_nvcc(found) == needs_nvcc
    assert [path for path, digest in found.inputs.items() if digest] == [source]
