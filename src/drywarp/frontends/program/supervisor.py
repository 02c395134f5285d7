"""The process between drywarp and a command, which lets none of the command's processes outlive it.

It adopts the command's orphans, so its children are the command's descendants and nothing else.
`processes.py` runs this file by its path, with all signals blocked. It imports nothing of
drywarp's, so that it starts quickly.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys

STOP = signal.SIGUSR1  # asks it to end the command; Linux sends that too if drywarp is killed
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def supervise(parent: int, words: list[str]) -> str:
    """Returns "status N", with a negative N for a signal, or "errno N" if nothing could start."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    prctl(_PR_SET_PDEATHSIG, STOP, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        command = os.posix_spawnp(
            words[0], words, os.environ, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON
        )
    except OSError as error:
        return f"errno {error.errno}"
    while os.getppid() == parent:
        received = signal.sigwaitinfo({signal.SIGCHLD, STOP})
        if received.si_signo == STOP and received.si_pid == parent:
            break
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return f"status {os.waitstatus_to_exitcode(ended[1])}"
    return "status 0"


def end_descendants() -> None:
    """Kills its children, and then the orphans that this leaves, until there are none."""
    while killed := [pid for pid in _children() if _kill(pid)]:
        for pid in killed:
            os.waitpid(pid, 0)


def _kill(pid: int) -> bool:
    """False for a process that has become another user's."""
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:
        return False
    return True


def _children() -> list[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208
    return [pid for pid in pids if _parent_of(pid) == os.getpid()]


def _parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def main() -> None:
    parent, pipe = map(int, sys.argv[1:3])
    os.set_inheritable(pipe, False)
    try:
        outcome = supervise(parent, sys.argv[3:])
    finally:
        end_descendants()
    if os.getppid() == parent:
        os.write(pipe, outcome.encode())


if __name__ == "__main__":
    main()
