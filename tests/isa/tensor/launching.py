"""Loads the kernels of a file beside this one."""

from functools import cache
from pathlib import Path

import drywarp

FOLDER = Path(__file__).parent


@cache
def kernel(file, name, gpu="h100"):
    return drywarp.load(FOLDER / f"{file}.cu", gpu, name)


def races(report):
    return [finding for finding in report.findings if finding.kind == "race"]


def execute(loaded, *args, **options):
    """Profiles and runs a kernel that has no race."""
    report = loaded.profile(*args, **options)
    assert not races(report)
    loaded.run(*args, **options)
    return report
