import shlex
import shutil
from typing import NamedTuple

import pytest
from support import KERNELS

from drywarp.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def drywarp(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in a folder that holds a copy of saxpy.cu."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(KERNELS / "saxpy.cu", tmp_path)

    def invoke(line):
        with pytest.raises(SystemExit) as stop:
            main([word.replace("KERNELS", str(KERNELS)) for word in shlex.split(line)])
        return Result(stop.value.code, *capsys.readouterr())

    return invoke
