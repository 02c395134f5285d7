"""The public function `drywarp.replay`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from drywarp.frontends.python.checks import PathOrName, check_extras, gpu_name
from drywarp.frontends.python.report import Report
from drywarp.loader.nsight import NsightFile
from drywarp.machine import find_nvidia
from drywarp.tools.replay.predict import predict


def replay(
    path: PathOrName,
    index: int = 0,
    gpu: PathOrName | None = None,
    *,
    what_if: Literal["none", "top", "all"] = "top",
    overrides: Mapping[str, object] | None = None,
    timeline: int = 0,
) -> Report:
    """Predicts a launch in an Nsight Compute report from its counts, reading none of its times.

    `gpu` names another model of the same architecture.
    """
    check_extras(what_if, timeline)
    other = None if gpu is None else find_nvidia(gpu_name(gpu), "replay")
    recording = NsightFile(path).recording(index)
    return Report.of(predict(recording, other, what_if, overrides, timeline))
