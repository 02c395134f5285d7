"""The command line: one thin module for each command, on top of the public API.

Command modules import the rest of drywarp inside their functions, so that `--help` is quick.
"""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Sequence

EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> None:
    """Runs one command, and exits with its status."""
    gc.set_threshold(100_000)  # imports make many objects but no garbage, so collect seldom
    status = 0

    def interrupt(number: int, _: object) -> None:
        """Turns a signal into an exception, whose unwinding stops compilers and cleans up."""
        nonlocal status
        status = 128 + number
        raise KeyboardInterrupt

    if argv is None:  # a caller that passes `argv` keeps its own signal handlers
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) in (signal.default_int_handler, signal.SIG_DFL):
                signal.signal(number, interrupt)
    try:
        from drywarp.cli.app import app
        from drywarp.cli.options import protect_negatives

        words = list(sys.argv[1:] if argv is None else argv)
        app(protect_negatives(words), prog_name="drywarp", obj=words)
    except KeyboardInterrupt:
        sys.exit(status or EXIT_INTERRUPTED)
    except (Exception, SystemExit):
        if not status:  # Typer or an extension's import may turn the interrupt into another error
            raise
        sys.exit(status)
