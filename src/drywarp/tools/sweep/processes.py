"""Jobs run in processes of their own, so that a crash costs one job and threads share no state.

`multiprocessing` would import the user's script again in each, and a Dask worker may not use it.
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
from drywarp.tools.sweep.work import Answer, Job, work

ATTEMPTS = 2
IDLE_SECONDS = 60  # after which a process leaves, since no one tells a cluster that a sweep is over
_GRACE_SECONDS = 3


class _Process:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._plan: Plan | None = None
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the parent, which then ends it
            )

    def ask(self, plan: Plan, job: Job) -> Answer:
        self._connection.send((None if plan is self._plan else plan, job))
        self._plan = plan
        answer: Answer = self._connection.recv()
        return answer

    def end(self) -> int:
        assert self.child.stdin is not None
        self.child.stdin.close()
        try:
            return self.child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self.child.kill()
            return self.child.wait()


class Processes:
    """As many as there are threads in `run` at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()
        self._closed = False

    def run(self, plan: Plan, job: Job) -> Answer:
        status = 0
        for _ in range(ATTEMPTS):
            if (process := self._take()) is None:
                break
            try:
                answer = process.ask(plan, job)
            except (EOFError, OSError):
                status = process.end()
                continue
            self._idle.append(process)
            return answer
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        return Result(status="crashed", message=f"Its process ended twice, last with: {cause}.")

    def _take(self) -> _Process | None:
        with self._lock:
            if self._closed:
                return None
            self._all = {it for it in self._all if it.child.poll() is None}
            while self._idle:
                if (process := self._idle.pop()) in self._all:
                    return process
                process.end()
            self._all.add(process := _Process())
            return process

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self._all:
            process.child.terminate()
        for process in self._all:
            process.end()


def _serve(connection: Connection) -> None:
    def leave_with_parent() -> None:
        os.read(0, 1)  # which ends when the parent does, even by SIGKILL
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt  # on its way out, it stops compilers and removes their folders

    with suppress(EOFError, OSError, KeyboardInterrupt):
        signal.signal(signal.SIGTERM, leave)
        threading.Thread(target=leave_with_parent, daemon=True).start()
        plan, job = connection.recv()
        connection.send(work(plan, job))
        while connection.poll(IDLE_SECONDS):
            new, job = connection.recv()
            connection.send(work(plan := new or plan, job))
    os._exit(0)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
