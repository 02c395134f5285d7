"""Triton kernels on CPU arrays: from files, as functions, and launched unchanged."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl
from support import KERNELS, ROOT, line_of
from triton.tools.tensor_descriptor import TensorDescriptor

import drywarp

ATTENTION = ROOT / "examples" / "attention.py"
RNG = np.random.default_rng


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * factor, mask=i < n)


@triton.jit
def count(out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(out + i, mask=i < n) + 1, mask=i < n)


@triton.jit
def product(a, b, c, K, ON_DEVICE: tl.constexpr):
    if ON_DEVICE:
        a = tl.make_tensor_descriptor(a, [100, K], [K, 1], [64, 64])
    row, total = tl.program_id(0) * 64, tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        total = tl.dot(a.load([row, k]), b.load([k, 0]), total)
    c.store([row, 0], total)


def test_an_unchanged_launch_runs_and_is_profiled():
    x = RNG(0).random(5000, np.float32)
    out = np.zeros_like(x)
    with drywarp.triton(gpu="a100") as reports:
        scale[lambda meta: (triton.cdiv(5000, meta["BLOCK"]),)](x, out, 5000, 2.0, BLOCK=1024)
    np.testing.assert_array_equal(out, 2 * x)
    (report,) = reports
    assert report.summary["grid"] == [5, 1, 1]
    waited_for = max(report.instructions, key=lambda it: it.caused.get("long_scoreboard", 0))
    assert waited_for.line == line_of(Path(__file__).read_text(), "mask=i < n) * factor")


def test_without_run_the_arrays_stay():
    out = np.zeros(64, np.float32)
    with drywarp.triton(run=False) as reports:
        count[(1,)](out, 64, BLOCK=64)
    assert len(reports) == 1
    assert not out.any()


@pytest.mark.parametrize(
    ("start", "n", "wide"), [(0, 4096, True), (1, 4096, False), (0, 4095, False)]
)
def test_the_specialisation_is_the_jits(start, n, wide):
    x = np.ones(5000, np.float32)
    kernel = drywarp.load(scale, "a100", defines={"BLOCK": 1024})
    report = kernel.profile(x[start:], np.zeros_like(x), n, 2.0, grid=4)
    assert any(it.text.count("LDG.E.128") for it in report.instructions) == wide


def test_the_autotuner_picks_by_predicted_time_and_runs_once():
    configs = [triton.Config({"BLOCK": block}) for block in (16, 1024, 32)]
    tuned, out = triton.autotune(configs, key=["n"])(count), np.zeros(1 << 18, np.float32)
    with drywarp.triton() as reports:
        tuned[lambda meta: (out.size // meta["BLOCK"],)](out, out.size)
    assert tuned.best_config.kwargs == {"BLOCK": 1024}
    assert len(reports) == 1
    assert np.all(out == 1)
    assert not tuned.cache


@pytest.mark.parametrize(("gpu", "on_device"), [("h100", False), ("h100", True), ("a100", False)])
def test_tensor_descriptors(gpu, on_device):
    a, b = (
        RNG(n).integers(-3, 4, it).astype(np.float16)
        for n, it in enumerate([(100, 200), (200, 64)])
    )
    c = np.zeros((100, 64), np.float32)
    with drywarp.triton(gpu) as reports:
        first, *rest = (TensorDescriptor.from_tensor(it, [64, 64]) for it in (a, b, c))
        product[(2,)](a if on_device else first, *rest, 200, on_device)
    np.testing.assert_array_equal(c, a.astype(int) @ b.astype(int))
    assert any("UTMALDG" in it.text for it in reports[0].instructions) == (gpu == "h100")
    assert "race" not in [finding.kind for finding in reports[0].findings]


def attention(gpu):
    defines = {"D": 64, "BM": 128, "BN": 64, "num_warps": 8, "num_stages": 3}
    return drywarp.load(ATTENTION, gpu, defines=defines)


@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_causal_attention(gpu):
    q, k, v, out = RNG(0).standard_normal((4, 2, 256, 64)).astype(np.float16)
    attention(gpu).run(q, k, v, out, 256, grid=(2, 2))
    weights = np.tril(np.exp(q.astype(float) @ k.astype(float).swapaxes(1, 2) / 8))
    np.testing.assert_allclose(out, weights @ v / weights.sum(axis=2, keepdims=True), atol=3e-3)


def test_a_sample_of_causal_attention_counts_its_triangle():
    command = [sys.executable, "-m", "drywarp", "profile", ATTENTION, "--json", "-"]
    done = subprocess.run(command, capture_output=True, check=True)
    summary = json.loads(done.stdout)["summary"]
    tiles = 16 * sum(range(2, 129, 2))
    assert summary["data_path"]["operations"] == pytest.approx(tiles * 4 * 128 * 64 * 64, rel=0.01)
    assert summary["achieved_occupancy"] <= summary["occupancy"]
    assert not done.stderr


def test_a_file_is_read_without_its_host_code(tmp_path):
    text = (KERNELS / "triton_add.py").read_text()
    path = tmp_path / "script.py"
    path.write_text(
        f"import a_missing_module, triton\n{text}\nraise SystemExit(a_missing_module.main())\n"
    )
    x, out = np.ones(100, np.float32), np.zeros(100, np.float32)
    drywarp.load(path, "h100", defines={"BLOCK": 128}).run(x, x, out, 100, grid=1)
    assert np.all(out == 2)


def test_a_fault_names_its_python_line():
    kernel, x = drywarp.load(scale, "h100", defines={"BLOCK": 128}), np.ones(128, np.float32)
    with pytest.raises(drywarp.KernelFault) as fault:
        kernel.run(x, np.zeros(100, np.float32), 128, 1.0, grid=1)
    assert fault.value.kind == "out-of-bounds"
    assert fault.value.line == line_of(Path(__file__).read_text(), "mask=i < n) * factor")


@pytest.mark.parametrize(
    ("defines", "words"), [({"BLOCK": 100}, "power of 2"), ({"BLOK": 64}, "no constexpr BLOK")]
)
def test_mistakes_are_errors_of_ours(defines, words):
    with pytest.raises(drywarp.Error, match=words):
        drywarp.load(count, "h100", defines=defines).run(np.zeros(64, np.float32), 64, grid=1)


def test_a_tensor_that_needs_a_gradient_is_detached():
    class Parameter:
        requires_grad = True

        def __init__(self, array):
            self.detach = lambda: array

        def __dlpack__(self, **_):
            raise BufferError

    out = np.zeros(64, np.float32)
    drywarp.load(KERNELS / "saxpy.cu", "h100").run(
        64, 1.0, out + 1, Parameter(out), grid=1, block=64
    )
    assert np.all(out == 1)


def test_the_suggested_command_tells_arrays_from_numbers(tmp_path):
    (path := tmp_path / "bare.py").write_text(ATTENTION.read_text().split("\n", 2)[2])
    command = [sys.executable, "-m", "drywarp", "profile", path]
    words = subprocess.run(command, capture_output=True, text=True, check=False).stderr.split()
    assert [it.partition("=")[0] for it in words if "=zeros:" in it] == ["Q", "K", "V", "out"]
    assert [it for it in words if it.startswith("-D")] == ["-DD=64", "-DBM=64", "-DBN=64"]


def test_a_loaded_kernel_reports_its_tuning():
    configs = [triton.Config({"BLOCK": block}) for block in (16, 1024)]
    kernel = drywarp.load(triton.autotune(configs, key=["n"])(count), "h100")
    out = np.zeros(1 << 18, np.float32)
    report = kernel.profile(out, out.size, grid=lambda meta: (out.size // meta["BLOCK"],))
    assert "BLOCK=1024" in report.method["tuned"]


def test_there_is_no_gpu_to_benchmark():
    with drywarp.triton(), pytest.raises(drywarp.Error, match="seconds"):
        triton.testing.do_bench(lambda: None)


@triton.jit
def total(x, out, ATOMIC: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 256)))
    if ATOMIC:
        tl.atomic_add(out, part)
    else:
        tl.store(out, tl.load(out) + part)


@pytest.mark.parametrize("atomic", [False, True])
def test_check_finds_a_race_between_programs(atomic):
    kernel = drywarp.load(total, "h100", defines={"ATOMIC": atomic})
    report = kernel.check(RNG(0).random(1024, np.float32), np.zeros(1, np.float32), grid=4)
    assert [it.kind for it in report.findings + report.notes] == ["race"] * (not atomic)
