import shlex
from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from drywarp.cli import main
from drywarp.tools.sweep import executors
from drywarp.tools.sweep.worker import run_job


@pytest.fixture
def jobs(monkeypatch):
    """Does the workers' jobs in this process, which is quicker, and lists them."""
    done = []

    @contextmanager
    def here(plan, workers):
        def submit(job):
            done.append(job)
            (future := Future()).set_result(run_job(plan, job))
            return future

        yield executors.Executor(submit, Future.result, lambda: 3)

    monkeypatch.setattr(executors, "on_cores", here)
    return done


@pytest.fixture
def sweep(capsys, tmp_path, monkeypatch, jobs):
    """Runs `drywarp sweep` in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def invoke(source, line=""):
        jobs.clear()
        with pytest.raises(SystemExit) as stop:
            main(["sweep", str(source), "--store", "store.jsonl", *shlex.split(line)])
        return stop.value.code, *capsys.readouterr()

    return invoke
