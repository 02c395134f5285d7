"""The data that a launch finds: views, tables of pointers, and earlier launches' results."""

import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl
from support import line_of

import drywarp
from drywarp.loader.amd import toolchain

settings = types.ModuleType("settings")
SCALE = tl.constexpr(1)


@triton.jit
def plan(count, source):
    tl.store(count, tl.load(source))


@triton.jit
def add_one(count):
    tl.atomic_add(count, 1)


@triton.jit
def work(count, x):
    for j in range(tl.load(count)):
        tl.store(x + 8 * j, 1.0)


@triton.jit(noinline=True)
def called(count, x):
    work(count, x)


@triton.jit
def caller(count, x):
    called(count, x)


@triton.jit
def rows(x, out, first, pitch, WIDTH: tl.constexpr):
    i, row = tl.arange(0, WIDTH), tl.program_id(0)
    values = tl.load(x + (first + row) * pitch + i, mask=i < pitch)  # the load
    # The load's inline assembly has a line for each register that it clears.
    # They were counted as these.
    tl.store(out + row * WIDTH + i, values)


@triton.jit
def indirect(table, out):
    i, row = tl.arange(0, 64), tl.program_id(0)
    tl.store(out + row * 64 + i, tl.load(tl.load(table + row).to(tl.pointer_type(tl.float32)) + i))


@triton.jit
def two_products(a, out, n):
    i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for k in range(n):
        tile = tl.load(a + i + k * 4096)
        scores = tl.dot(tile, tile)  # the first product
        total = tl.dot(tl.exp(scores).to(tl.float16), tile, total)  # the second product
    tl.store(out + i, total)


@triton.jit
def constants(out):
    tl.store(out, settings.OFFSET + SCALE)


def own_line(marker):
    return line_of(Path(__file__).read_text(), f"# {marker}")


def integers(*values):
    return np.array(values, np.int32)


def trips(report):
    """Each trip of the loop in `work` writes a sector of its own."""
    stores = (it for it in report.instructions if " ST" in f" {it.text}")
    return sum(it.counters.get("global_sectors", 0) for it in stores)


def launch_work(count):
    work[(1,)](count, np.zeros(512, np.float32), num_warps=1)


@pytest.fixture
def executed(monkeypatch):
    """The names of the kernels that have been executed."""
    names, run = [], drywarp.Kernel.run

    def noting(kernel, *args, **keywords):
        names.append(kernel.code.name)
        return run(kernel, *args, **keywords)

    monkeypatch.setattr(drywarp.Kernel, "run", noting)
    return names


def test_without_run_a_launch_is_timed_on_what_earlier_ones_wrote():
    seconds = []
    for run in True, False:
        source, middle, count = integers(40), integers(0), integers(0)
        with drywarp.triton(run=run) as reports:
            plan[(1,)](middle, source)
            source[0] = 7  # which is too late for that launch
            plan[(1,)](count, middle)
            launch_work(count)
        seconds.append([it.seconds for it in reports])
        assert trips(reports[-1]) == 40
    assert seconds[0] == seconds[1]
    assert (middle[0], count[0]) == (0, 0)


def test_without_run_the_hosts_later_writes_win():
    counts = integers(0, 0, 0, 0, 0)
    with drywarp.triton(run=False) as reports:
        plan[(1,)](counts, integers(40))
        plan[(1,)](counts[4:], integers(256))
        counts[4] = 5
        launch_work(counts)
        launch_work(counts[4:])
    assert [trips(it) for it in reports[2:]] == [40, 5]


def test_without_run_only_the_launches_that_steer_are_executed(executed):
    given, planned, x = integers(3), integers(0), np.zeros(64, np.float32)
    with drywarp.triton(run=False):
        work[(1,)](given, x, num_warps=1)
        work[(1,)](given, x, num_warps=1)
        assert not executed
        plan[(1,)](planned, given)
        work[(1,)](planned, x, num_warps=1)
        work[(1,)](planned, x, num_warps=1)
    assert executed == ["plan"]


def test_without_run_a_called_function_is_steered_too():
    count = integers(0)
    with drywarp.triton(run=False) as reports:
        plan[(1,)](count, integers(40))
        caller[(1,)](count, np.zeros(512, np.float32), num_warps=1)
    assert trips(reports[-1]) == 40


def test_without_run_a_freed_array_leaves_nothing_to_its_successor():
    with drywarp.triton(run=False) as reports:
        plan[(1,)](np.zeros(4096, np.int32), integers(40))
        launch_work(np.zeros(4096, np.int32))
    assert trips(reports[-1]) == 0


def test_without_run_the_autotuner_resets_only_the_copy():
    configs = [triton.Config({}, num_warps=warps) for warps in (1, 2)]
    tuned, count = triton.autotune(configs, [], reset_to_zero=["count"])(add_one), integers(9)
    with drywarp.triton(run=False) as reports, pytest.warns(UserWarning, match="resets it"):
        tuned[(5,)](count)
        launch_work(count)
    assert (trips(reports[-1]), count[0]) == (5, 9)


def test_without_run_pytorchs_reset_is_seen():
    count = pytest.importorskip("torch").tensor(integers(0))
    with drywarp.triton(run=False) as reports, warnings.catch_warnings(action="error"):
        add_one[(5,)](count, num_warps=1)
        count.zero_()
        add_one[(2,)](count, num_warps=1)
        launch_work(count)
    assert (trips(reports[-1]), count.item()) == (2, 0)


@pytest.fixture(params=["numpy", "torch"])
def convert(request):
    """Makes a NumPy array or a PyTorch tensor that owns its memory."""
    return np.array if request.param == "numpy" else pytest.importorskip("torch").tensor


@pytest.mark.parametrize("row", [0, 5])
def test_a_view_reaches_all_of_its_storage(convert, row):
    values = np.arange(8 * 512, dtype=np.float32).reshape(8, 512)
    x, out = convert(values), np.zeros_like(values)
    with drywarp.triton():
        rows[(8,)](x[row], out, -row, 512, 512)
        np.testing.assert_array_equal(out, values)
        with pytest.raises(drywarp.KernelFault, match="Out-of-bounds read"):
            rows[(8,)](x[row], out, 8 - row, 512, 512)


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()


def test_a_table_of_host_addresses(convert):
    first, second = (convert(np.arange(128, dtype=np.float32) + it) for it in (0, 1000))
    out = np.zeros((2, 64), np.float32)
    with drywarp.triton():
        indirect[(2,)](convert([address(second[64:]), address(first)]), out)
        np.testing.assert_array_equal(out, [np.arange(1064, 1128), np.arange(64)])
        with pytest.raises(drywarp.KernelFault, match="still alive"):
            indirect[(1,)](convert([1 << 60]), out)


def test_a_meta_tensor_has_no_data():
    meta = pytest.importorskip("torch").empty(1, device="meta")
    with drywarp.triton(), pytest.raises(drywarp.Error, match="meta device"):
        add_one[(1,)](meta)


def test_torch_compile_is_explained():
    torch = pytest.importorskip("torch")
    with pytest.warns(UserWarning, match="TORCH_LOGS"), drywarp.triton() as reports:
        torch.compile(lambda it: it * it, backend="eager")(torch.ones(4))
    assert not reports


@pytest.mark.parametrize(("gpu", "width"), [("a100", 128), ("h100", 1024)])
def test_a_load_is_at_its_own_line(gpu, width):
    x = np.zeros(1024, np.float32)
    with pytest.raises(drywarp.KernelFault) as fault:
        drywarp.load(rows, gpu, defines={"WIDTH": width}).run(x, x, 2048, 1 << 20, grid=1)
    assert fault.value.line == own_line("the load")


def test_a_product_is_at_its_own_line():
    arrays = np.zeros(4096, np.float16), np.zeros(4096, np.float32)
    code, _ = drywarp.load(two_products, "h100").compiled(*arrays, 2, grid=1)
    lines = [it.locations[0].line for it in code.listing if "HGMMA" in it.text]
    assert lines == [own_line("the first product")] * 4 + [own_line("the second product")] * 4


def test_each_launch_sees_the_present_values_of_globals(monkeypatch):
    out = integers(0)
    with drywarp.triton():
        for offset, scale in (10, 1), (20, 1), (20, 2):
            settings.OFFSET = tl.constexpr(offset)
            monkeypatch.setitem(globals(), "SCALE", tl.constexpr(scale))
            constants[(1,)](out)
            assert out[0] == offset + scale


@pytest.mark.parametrize("version", ["3.7.1", "3.10.0"])
def test_another_triton_is_refused(monkeypatch, tmp_path, version):
    monkeypatch.setattr(triton, "__version__", version)
    monkeypatch.delitem(sys.modules, "drywarp.frontends.triton", raising=False)
    with pytest.raises(drywarp.Error, match=f"Triton {version} is installed.*3.8 or 3.9"):
        __import__("drywarp.frontends.triton")

    (tmp_path / "triton").mkdir()
    (tmp_path / "triton" / "__init__.py").write_text(f"__version__ = '{version}'")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(drywarp.Error, match=f"Triton {version} is installed"):
        toolchain.in_wheels(toolchain.BACKEND)
