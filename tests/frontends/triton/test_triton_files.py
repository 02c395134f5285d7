"""A Triton file gives the kernel that Python would, whatever its host code needs."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import drywarp
from drywarp.files import guarding_inputs
from drywarp.frontends.triton.host_code.files import read_function

HEAD = "import triton\nimport triton.language as tl\n"
KERNEL = """
@triton.jit
def k(x):
    tl.store(x, {value})
"""
HELPER = HEAD + "@triton.jit\ndef value():\n    return {}\n"
SETTINGS = HEAD + "S = tl.constexpr({})\ndef set_to(s):\n    global S\n    S = tl.constexpr(s)\n"


def write(folder, files):
    """Every version of a file has the same time, as if all were saved within a second."""
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1e9, 1e9))


def script(folder, before="", after="", value="S", name="k.py"):
    parts = HEAD, textwrap.dedent(before), KERNEL.format(value=value), textwrap.dedent(after)
    write(folder, {name: "\n".join(parts)})
    return folder / name


def constant(path):
    """The value of `S` that the kernel would be compiled with."""
    return read_function(path, None).function.__globals__["S"].value


def stored(path):
    x = np.zeros(1, np.float32)
    (path if isinstance(path, drywarp.Kernel) else drywarp.load(path, "a100")).run(x, grid=1)
    return x[0]


THREES = {
    "subscript": "c = {'s': 1}\nc['s'] = 3\nv = c['s']",
    "attribute": "class C:\n    s = 1\nC.s = 3\nv = C.s",
    "method": "c = [3, 1]\nc.sort()\nv = c[1]",
    "augmented": "v = 1\nv += 2",
    "alias": "c = [1]\nd = c\nd[0] = 3\nv = c[0]",
    "loop": "c = [0]\nfor _ in range(3):\n    c[0] += 1\nv = c[0]",
    "try": "try:\n    import no_such_module\n    v = 1\nexcept ImportError:\n    v = 3",
    "del": "c = {'s': 1}\ndel c['s']\nv = c.get('s', 3)",
    "global": "v = 1\ndef f():\n    global v\n    v = 3\nf()",
    "exec": "v = 1\nexec('v = 3')",
    "star": "from math import *\nv = floor(pi)",
    "environment": "import os\nos.environ['DW_S'] = '3'\nv = int(os.getenv('DW_S', 1))",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C: s: 'int' = 3\nv = C().s",
    "arguments": "import argparse\np = argparse.ArgumentParser()\n"
    "p.add_argument('-s', default=3)\nv = p.parse_args().s",
}


@pytest.mark.parametrize("statements", THREES.values(), ids=THREES)
def test_no_statement_is_dropped(tmp_path, statements):
    text = f"{statements}\nS = tl.constexpr(v)"
    assert constant(script(tmp_path, before=text)) == 3
    assert constant(script(tmp_path, before="S = tl.constexpr(1)", after=text)) == 3
    assert "DW_S" not in os.environ


@pytest.mark.parametrize(
    "change",
    [
        "settings.S = tl.constexpr(3)",
        "three = sum([1, 2])\nsettings.set_to(three)",
        "from settings import set_to\nset_to(3)",
        "import patches",
        "import sys\nsetattr(sys.modules['settings'], 'S', tl.constexpr(3))",
    ],
)
def test_a_helper_is_changed_after_the_kernel_is_defined(tmp_path, change):
    write(
        tmp_path,
        {"settings.py": SETTINGS.format(1), "patches.py": "import settings as s\ns.set_to(3)"},
    )
    assert stored(script(tmp_path, "import settings", change, "settings.S")) == 3


HOST_CODE = """
    import torch.nn as nn, no_such_module
    from no_such_module import bench
    import torch, os, numpy as np
    DEVICE = torch.device("cuda")
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    C = {"s": 3}
    C["device"] = DEVICE
    print("a banner")
    class Layer(nn.Module):
        pass
    def wrapper(x: torch.Tensor):
        k[(1,)](x)
    S = tl.constexpr(1)
"""
LAUNCHES = """
    x = np.zeros(C["s"], np.float32)
    while not x[0]:
        k[(1,)](x)
    def main():
        global S
        S = tl.constexpr(C["s"])
        triton.testing.do_bench(lambda: k[(1,)](torch.ones(1)))
    main()
    assert x[0] == S
    if __name__ == "__main__":
        S = torch.ones(1)
    open(__file__ + ".results", "w")
    raise SystemExit(1)
"""


def test_host_code_does_not_get_in_the_way(tmp_path):
    path = script(tmp_path, HOST_CODE, LAUNCHES)
    words = "profile", path, "x=zeros:1", "--grid=1", "--what-if=none", "--json=-"
    done = subprocess.run([sys.executable, "-m", "drywarp", *words], capture_output=True)
    assert json.loads(done.stdout)["summary"]["grid"] == [1, 1, 1]
    assert stored(path) == 3
    assert not path.with_suffix(".py.results").exists()


def test_a_helper_has_host_code_too(tmp_path):
    host = "import no_such_module\ndef wrapper(x: no_such_module.Tensor): pass\n"
    write(tmp_path, {"helper.py": host + SETTINGS.format(3)})
    assert constant(script(tmp_path, "from helper import wrapper, S")) == 3
    fallback = "try:\n    from helper import S\nexcept ImportError:\n    S = tl.constexpr(4)"
    assert constant(script(tmp_path, fallback)) == 4


@pytest.mark.parametrize(
    "change",
    [
        "c['s'] = absent.s",
        "d = c\nd.update(absent.s)",
        "for d in [c]: pass\nif absent.s: d['s'] = 2",
        "def get(): return c\nget()['s'] = absent.s",
        "def put(s: absent.Tensor): c['s'] = s\nput(2)",
        "def put(to, s):\n    to['s'] = s\nput(c, absent.s)",
        "def reset():\n    global c\n    absent.f()\n    c = {}\nreset()",
        "try:\n    absent.f()\nexcept:\n    c['s'] = 2",
        "v = absent.s\nif v is None:\n    c['s'] = 2",
        "globals()[absent.name] = 2",
        "import os\nos.environ['TRITON_DEFAULT_FP_FUSION'] = absent.s",
        "from absent import *",
    ],
)
def test_a_failure_that_the_kernel_depends_on_is_an_error(tmp_path, change):
    path = script(tmp_path, f"import absent\nc = {{'s': 1}}\n{change}\nS = tl.constexpr(c['s'])")
    with pytest.raises(drywarp.Error, match=r"k\.py:\d fails with .* No module named 'absent'"):
        constant(path)


def test_a_constant_from_a_launch_is_an_error(tmp_path):
    after = "import numpy\nx = numpy.zeros(1)\nk[(1,)](x[:1])\nS = tl.constexpr(int(x[0]))"
    with pytest.raises(drywarp.Error, match="launches a kernel"):
        drywarp.load(script(tmp_path, "S = tl.constexpr(1)", after), "a100")


def test_pytorch_is_imported_if_the_kernel_needs_it(tmp_path):
    pytest.importorskip("torch")
    before = "import torch\nc = {'s': 1}\nc.update(s=torch.finfo(torch.half).bits)"
    assert constant(script(tmp_path, f"{before}\nS = tl.constexpr(c['s'])")) == 16


@pytest.mark.parametrize(
    ("imports", "helper"),
    [
        ("from helper import value", "helper.py"),
        ("from outer import value", "inner.py"),
        ("from package.deep.helper import value", "package/deep/helper.py"),
        ("from .helper import value", "helper.py"),
        ("from ..helper import value", "../helper.py"),
        (
            "import sys\nsys.path.append(__file__ + '.d')\nfrom helper import value",
            "k.py.d/helper.py",
        ),
    ],
)
def test_helpers_are_neither_shared_nor_stale(tmp_path, imports, helper):
    for folder, number in ("old/a", 1), ("old/a", 2), ("new/a", 3):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        write(tmp_path / folder, {helper: HELPER.format(number), "outer.py": "from inner import *"})
        function = read_function(script(tmp_path / folder, imports, value="value()"), None).function
        assert function.__globals__["value"].src.endswith(f"return {number}\n")
    assert sys.modules.keys().isdisjoint(["helper", "inner", "package"])


def test_kernels_keep_their_own_helpers_and_environment(tmp_path):
    late = """
        import os
        os.environ.setdefault("DW_S", "{}")
        @triton.constexpr_function
        def value():
            import late
            return late.S + int(os.environ["DW_S"])
    """
    kernels = []
    for number in 1, 2:
        write(folder := tmp_path / str(number), {"late.py": f"S = {10 * number}"})
        kernels.append(drywarp.load(script(folder, late.format(number), value="value()"), "a100"))
    assert [stored(kernel) for kernel in kernels] == [11, 22]


def test_the_cache_sees_the_attributes_of_modules(tmp_path):
    path = script(tmp_path, "import settings", value="settings.S")
    for number in 2, 3:
        write(tmp_path, {"settings.py": SETTINGS.format(number)})
        assert stored(path) == number


def test_the_same_text_in_another_file_has_that_files_lines(tmp_path):
    for name in "a.py", "b.py":
        kernel = drywarp.load(path := script(tmp_path, value=1, name=name), "a100")
        assert kernel.compiled(np.zeros(1, np.float32), grid=1)[0].user_files == (str(path),)


def test_a_gate_fails_when_only_the_helper_is_slower(tmp_path):
    work = (
        HEAD
        + "@triton.jit\ndef work(v):\n    for _ in range({}):\n        v = v * v + 1\n    return v"
    )
    for folder, steps in ("old", 1), ("new", 9000):
        write(tmp_path / folder, {"helper.py": work.format(steps)})
        before = "from helper import work\n# drywarp: x=ones:1 --grid 1"
        script(tmp_path / folder, before, value="work(tl.load(x))")
    command = [sys.executable, "-m", "drywarp", "diff", "old/k.py", "new/k.py", "--fail-if=time>5%"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "FAILED" in done.stdout


@pytest.mark.parametrize("name", ["settings.py", "data.txt"])
def test_no_output_replaces_what_the_file_read(tmp_path, name):
    reader = "S = int(open(__file__.replace('settings.py', 'data.txt')).read())"
    write(tmp_path, {"settings.py": reader, "data.txt": "3"})
    path = script(tmp_path, "import settings", value="settings.S")
    with pytest.raises(drywarp.Error, match="is an input"), guarding_inputs([tmp_path / name]):
        drywarp.load(path, "a100")
