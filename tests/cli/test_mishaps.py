"""Odd paths, disks that are full or cannot be written, a shared cache, and Ctrl-C."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import KERNELS

LAUNCH = "64 1 --grid 2 --block 32 --what-if none"
TRITON = "zeros:64 zeros:64 zeros:64 64 -D BLOCK=64 --grid 1 --what-if none"


def start(*words, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", "drywarp", *map(str, words)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize("gpu", ["t4", "mi300x"])
def test_paths_with_spaces_and_other_scripts(drywarp, monkeypatch, tmp_path, gpu):
    (folder := tmp_path / "mon dossier 目录").mkdir()
    monkeypatch.setenv("DRYWARP_CACHE_DIR", str(folder / "le caché"))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    (folder / "ένα δύο.h").write_text("__global__ void k(int* x) { *x = 1; }\n")
    Path("mon noyau é.cu").write_text('#include "ένα δύο.h"\n')
    line = f"profile 'mon noyau é.cu' -I '{folder}' --grid 1 --block 1 --gpu {gpu} --what-if none"
    assert drywarp(f"{line} --json '{folder}/报 告.json'").status == 0
    assert str(folder / "ένα δύο.h") in json.loads((folder / "报 告.json").read_text())["sources"]


def test_a_path_that_is_not_utf_8(drywarp):
    name = os.fsdecode(b"caf\xe9")
    shutil.copy("saxpy.cu", f"{name}.cu")
    assert drywarp(f"profile {name}.cu {LAUNCH} --gpu mi300x --json r.json").status == 0
    assert "caf\ufffd.cu" in Path("r.json").read_text()
    assert "UTF-8" in drywarp(f"profile {name}.py {TRITON}").err


def test_triton_needs_no_home_and_outlasts_a_damaged_cache(drywarp, monkeypatch, tmp_path):
    shutil.copy(KERNELS / "triton_add.py", "加 法.py")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "saxpy.cu" / "no folder"))
    monkeypatch.setenv("DRYWARP_CACHE_DIR", str(tmp_path / "cache"))
    first = drywarp(f"profile '加 法.py' {TRITON}")
    assert first.status == 0 and drywarp(f"profile '加 法.py' {TRITON}") == first
    for entry in tmp_path.glob("cache/*/*"):
        entry.write_bytes(entry.read_bytes()[:-99])
    assert drywarp(f"profile '加 法.py' {TRITON}") == first


def test_a_full_temporary_folder_is_named_and_nothing_is_cached(drywarp, monkeypatch, tmp_path):
    monkeypatch.setenv("DRYWARP_CACHE_DIR", str(tmp_path / "cache"))
    room = iter([1 << 30, 0])  # it fills up while the compilers run
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(room)))
    result = drywarp(f"profile saxpy.cu {LAUNCH}")
    assert result.status == 2 and "is full" in result.err and "TMPDIR" in result.err
    assert not (tmp_path / "cache").exists()


def test_a_sweep_needs_no_cache_and_forgets_a_full_disk(drywarp, monkeypatch, tmp_path):
    from drywarp.tools.sweep import store, worker

    monkeypatch.setenv("DRYWARP_CACHE_DIR", str(tmp_path / "saxpy.cu"))
    with pytest.warns(UserWarning, match="cannot be resumed"), store.in_cache(tmp_path, False):
        pass
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert worker._TRANSIENT_FAILURE.search(drywarp(f"profile saxpy.cu {LAUNCH}").err)


def test_an_output_on_a_full_disk_keeps_the_old_file(drywarp, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path("r.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    result = drywarp("occupancy --gpu h100 --threads 32 --registers 32 --json r.json")
    assert result.status == 2 and "No space" in result.err
    assert Path("r.json").read_text() == "old" and not list(Path().glob(".*"))


def test_two_processes_fill_one_cache(tmp_path):
    words = ("profile", KERNELS / "saxpy.cu", *LAUNCH.split())
    both = [start(*words, DRYWARP_CACHE_DIR=tmp_path) for _ in range(2)]
    first, second = (process.communicate() for process in both)
    assert first == second and b"saxpy" in first[0] and not first[1]
    assert len(list(tmp_path.glob("*/*"))) == 1


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_while_compiling_leaves_nothing_behind(tmp_path, stop, status):
    (scratch := tmp_path / "tmp").mkdir()
    (output := tmp_path / "r.json").write_text("old")
    words = ("profile", KERNELS / "saxpy.cu", *LAUNCH.split(), "--json", output)
    process = start(*words, DRYWARP_CACHE_DIR=tmp_path / "cache", TMPDIR=scratch)
    while process.poll() is None and not list(scratch.glob("*/*.out")):
        time.sleep(0.005)
    process.send_signal(stop)
    assert process.communicate() == (b"", b"") and process.returncode == status
    assert output.read_text() == "old" and not list(scratch.iterdir())


def test_ctrl_c_ends_the_solver_and_the_command(drywarp, monkeypatch):
    """The real solver is held at the start of its search, from the signal until it is stopped."""
    from ortools.sat.python import cp_model

    solve, stop_search = cp_model.CpSolver.solve, cp_model.CpSolver.stop_search
    searching, stopped, statuses = threading.Event(), threading.Event(), []

    def hold_search(line):
        if line.startswith("Starting search"):
            searching.set()
            stopped.wait(60)

    def press_ctrl_c_while_waiting(search):
        assert searching.wait(60)
        signal.raise_signal(signal.SIGINT)

    def solve_until_stopped(solver, model):
        solver.parameters.log_search_progress, solver.parameters.log_to_stdout = True, False
        solver.log_callback = hold_search
        statuses.append(solve(solver, model))
        return statuses[-1]

    def stop_and_release(solver):
        stop_search(solver)
        stopped.set()

    monkeypatch.setattr(cp_model.CpSolver, "solve", solve_until_stopped)
    monkeypatch.setattr(cp_model.CpSolver, "stop_search", stop_and_release)
    monkeypatch.setattr("concurrent.futures.Future.result", press_ctrl_c_while_waiting)
    rng = random.Random(1)
    lines = (
        f"{rng.choice(['mul', 'add', 'div'])} a{rng.randrange(8)}, t{rng.randrange(7)}, s2\n"
        f"lw t{rng.randrange(7)}, {4 * i}(sp)\n"
        for i in range(25)
    )
    Path("b.s").write_text("".join(lines))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = drywarp("schedule b.s --machine sifive-u74 --method optimal -o out.s")
    finally:
        signal.signal(signal.SIGINT, before)
    assert result.status == 130 and not Path("out.s").exists()
    assert stopped.is_set() and statuses in ([cp_model.UNKNOWN], [cp_model.FEASIBLE])
