"""A pool of worker processes, so that a crash costs one job and threads share no state.

It avoids `multiprocessing.Process`, which would import the user's script again in each child and
cannot be started from a Dask worker.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from drywarp.tools.sweep.plan import Plan
from drywarp.tools.sweep.result import Result
from drywarp.tools.sweep.worker import Answer, Job, run_job

ATTEMPTS = 2
IDLE_SECONDS = 60  # an idle worker then exits, since a cluster is never told that a sweep is over
_GRACE_SECONDS = 3


class _Worker:
    """A child process that runs `_serve`, and the pipe to it."""

    def __init__(self) -> None:
        self._connection, child_end = Pipe()
        self._plan: Plan | None = None
        with child_end:
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(child_end.fileno())],
                pass_fds=[child_end.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C reaches only the parent, which then stops the child
            )

    def run(self, plan: Plan, job: Job) -> Answer:
        self._connection.send((None if plan is self._plan else plan, job))
        self._plan = plan
        answer: Answer = self._connection.recv()
        return answer

    def stop(self) -> int:
        assert self.child.stdin is not None
        self.child.stdin.close()
        try:
            return self.child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self.child.kill()
            return self.child.wait()


class ProcessPool:
    """Starts workers on demand: one for each thread that is in `run` at the same time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._closed = False

    def run(self, plan: Plan, job: Job) -> Answer:
        status = 0
        for _ in range(ATTEMPTS):
            if (process := self._acquire()) is None:
                break
            try:
                answer = process.run(plan, job)
            except (EOFError, OSError):
                status = process.stop()
                continue
            self._idle.append(process)
            return answer
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        return Result(status="crashed", message=f"Its process ended twice, last with: {cause}.")

    def _acquire(self) -> _Worker | None:
        with self._lock:
            if self._closed:
                return None
            self._all = {it for it in self._all if it.child.poll() is None}
            while self._idle:
                if (process := self._idle.pop()) in self._all:
                    return process
                process.stop()
            self._all.add(process := _Worker())
            return process

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self._all:
            process.child.terminate()
        for process in self._all:
            process.stop()


def _serve(connection: Connection) -> None:
    def exit_with_parent() -> None:
        os.read(0, 1)  # stdin closes when the parent exits, even by SIGKILL
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt  # unwinding stops the compilers and removes their folders

    with suppress(EOFError, OSError, KeyboardInterrupt):
        signal.signal(signal.SIGTERM, interrupt)
        threading.Thread(target=exit_with_parent, daemon=True).start()
        plan, job = connection.recv()
        connection.send(run_job(plan, job))
        while connection.poll(IDLE_SECONDS):
            new_plan, job = connection.recv()
            connection.send(run_job(plan := new_plan or plan, job))
    os._exit(0)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
