"""A long run of the fuzzer. See docs/internals/testing.md."""

import argparse
import contextlib
import faulthandler
import importlib.util
import itertools
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import conftest  # noqa: F401


def use_engine(path):
    name = f"drywarp.engine.{path.name.partition('.')[0]}"
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    from drywarp.engine import native

    if native is not sys.modules[name]:
        sys.exit(f"This processor uses {native.__name__}. Name that build.")


def cached_kernels(folder):
    from drywarp.loader import cache

    entries = (cache.read(path, cache.Entry) for path in sorted(folder.iterdir()))
    return [entry.code for entry in entries if entry]


def fuzz(target, first, seconds, current):
    """The number of different findings."""
    from fuzz.campaign import CASE_SECONDS, Hang, is_accepted

    accepted, places, end = 0, set(), time.process_time() + seconds
    for number in itertools.count(first):
        current.write_text(f"{target} --first {number} --seconds 0\n")
        faulthandler.dump_traceback_later(6 * CASE_SECONDS, exit=True)  # for a native loop
        try:
            accepted += is_accepted(target, number)
        except (Exception, Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [it for it in frames if f"{os.sep}drywarp{os.sep}" in it.filename] or frames
            if (place := (type(error), ours[-1].filename, ours[-1].lineno)) not in places:
                places.add(place)
                print(f"{target} --first {number}: {error!r:.200}")
                print(*traceback.format_list(frames if not seconds else ours[-1:]), sep="", end="")
        if time.process_time() >= end:
            break
    print(f"{target}: {number - first + 1} cases, {accepted} accepted, {len(places)} findings")
    return len(places)


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help="all by default")
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each target")
    parser.add_argument("--first", type=int, default=0, help="the first case, which is its seed")
    parser.add_argument("--engine", type=Path, help="another build of the extension module")
    parser.add_argument("--kernels", type=Path, help="a cache whose kernels are changed too")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    if options.engine:
        use_engine(options.engine.absolute())
    from fuzz import campaign, programs

    if options.kernels:
        programs.more += cached_kernels(options.kernels)
    current = Path(os.environ["DRYWARP_CACHE_DIR"]).absolute().with_name("fuzz-case.txt")
    current.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        targets = options.targets or campaign.TARGETS
        sys.exit(sum(fuzz(it, options.first, options.seconds, current) for it in targets) > 0)


main()
