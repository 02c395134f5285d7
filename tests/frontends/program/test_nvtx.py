"""NVTX ranges, through NVIDIA's own header. Skipped without the `nvidia-nvtx` package."""

import json

import pytest
from frontends.program.programs import built, profiled

from drywarp.loader.cuda import toolkit

HEADERS = [it / "include" for it in toolkit.roots() if (it / "include" / "nvtx3").is_dir()]


@pytest.mark.skipif(not HEADERS, reason="needs nvidia-nvtx")
def test_ranges_hold_the_work_that_their_thread_issues(tmp_path):
    trace = tmp_path / "trace.json"
    done, report = profiled(tmp_path, built("nvtx"), "ranges", options=("--trace", trace))
    assert done.returncode == 0, done.stderr
    ranges = {it["name"]: it for it in report["ranges"]}
    assert ranges.keys() == {"outer", "inner µ", "left open", "solver: wait", "done", ""}
    first, second, third = ((it["start"], it["start"] + it["seconds"]) for it in report["launches"])
    work = {name: (it["gpu_start"], it["gpu_end"]) for name, it in ranges.items()}
    assert work["outer"] == (first[0], second[1])
    assert (work["inner µ"], work["left open"], work["done"]) == (second, third, (None, None))
    assert ranges["left open"]["thread"] != ranges["outer"]["thread"]
    wait = ranges["solver: wait"]
    assert wait["start"] < third[1] <= wait["start"] + wait["seconds"]
    events = json.loads(trace.read_text())["traceEvents"]
    assert {it["name"] for it in events if it.get("cat") == "range"} == ranges.keys()
