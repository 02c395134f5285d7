"""Steps with kernels that are really profiled."""

import runpy

import numpy as np
import pytest
from support import ROOT

import drywarp

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def saxpy():
    n = 1 << 22
    arrays = np.zeros(n, np.float32), np.zeros(n, np.float32)
    kernel = drywarp.load(EXAMPLES / "saxpy.cu", "h100")
    return kernel.profile(n, 2.5, *arrays, grid=n // 256, block=256, what_if="none")


def test_a_collective_takes_hbm_bandwidth_from_the_kernel_beside_it(saxpy):
    step = drywarp.Step("hgx-h100-8")
    step.kernel(saxpy)
    assert step.predict().seconds == saxpy.seconds
    step.collective("all-gather", 1 << 30, stream="nccl")
    kernel, gather = step.predict().operations
    # Only HBM can slow the collective, which keeps its SMs.
    assert kernel.end > 1.1 * kernel.alone and gather.end > gather.alone


def test_a_report_for_another_gpu_is_refused(saxpy):
    with pytest.raises(drywarp.Error, match=r"profiled on the NVIDIA H100.*gpu=step\.gpu"):
        drywarp.Step("hgx-a100-8").kernel(saxpy)


def test_the_tensor_parallel_example_gains_by_overlap(capsys, tmp_path):
    main = runpy.run_path(str(EXAMPLES / "tensor_parallel.py"))["main"]
    words = "hgx-h100-4 hgx-h100-8:4 --shape 8192 2048 1024 --chunks 2 --timelines"
    main([*words.split(), str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    assert "wgmma" in lines[0] and lines[4].startswith("  best with 2")
    assert {line.split(" ms on ")[1] for line in lines[-2:]} == {
        "4 of hgx-h100-4",
        "4 of hgx-h100-8",
    }
    assert len(list(tmp_path.glob("*.json"))) == 4
