"""What `sweep` and `diff` read: spaces, T1 files, measured tables, stores and pairs of reports."""

import contextlib
import json
from concurrent.futures import Future
from pathlib import Path
from unittest.mock import patch

from fuzz.mutations import damaged_text, damaged_tree
from fuzz.texts import command, compiled_saxpy, damaged_words, saxpy_report

from drywarp.tools.sweep import executors, space
from drywarp.tools.sweep.worker import run_job

VECTOR = {"Type": "float", "MemoryType": "Vector", "Size": 64}
T1 = {
    "ConfigurationSpace": {
        "TuningParameters": [
            {"Name": "threads", "Type": "int", "Values": "[32 * i for i in range(1, 3)]"},
            {"Name": "A", "Type": "uint", "Values": "[1, 2]"},
        ],
        "Conditions": [{"Expression": "threads * A == 64 and A in [1, 2]", "Parameters": ["A"]}],
    },
    "KernelSpecification": {
        "Language": "CUDA",
        "KernelName": "saxpy",
        "KernelFile": "saxpy.cu",
        "CompilerOptions": ["-DB=2"],
        "GlobalSize": {"X": "64 // (threads * A)"},
        "LocalSize": {"X": "max(threads, 2 ** 5)"},
        "Arguments": [
            {"Type": "int32", "MemoryType": "Scalar", "FillValue": 64},
            {"Type": "float", "MemoryType": "Scalar", "FillValue": 2.5},
            VECTOR | {"FillType": "Random", "FillValue": 20},
            VECTOR | {"FillType": "Constant", "FillValue": 0.0},
        ],
    },
}
TABLES = (
    "threads,A,time_ms\n32,2,1.5\n64,1,0.25\n64,2,failed\n",
    'Times\r\n\r\nA;Threads;Time (µs)\r\n2;32,0;"1500,0"\r\n;;\r\n1;64;250\r\n',
)
T4 = {
    "results": [
        {"configuration": {"threads": 32, "A": 2}, "times": {"runtimes": [1.5, 2]}},
        {"configuration": {"threads": 64, "A": 1}, "invalidity": "compile", "times": {}},
    ]
}
SPACE = "-D A=1..2 -D B=2..4:x2 --block 32..64:32 --where A*B==4 --where block.x<64 --grid 64/A"


def _sweep(*words):
    """With its workers' jobs done in this process, and a few of them at most."""

    @contextlib.contextmanager
    def here(plan, workers):
        def submit(job):
            (future := Future()).set_result(run_job(plan, job))
            return future

        yield executors.Executor(submit, Future.result, lambda: 1)

    outputs = ("--store", "store.jsonl", "--csv", "out.csv", "--t4", "out.json")
    limits = patch.multiple(space, MAX_VARIANTS=40, MAX_COMBINATIONS=10_000)
    with compiled_saxpy(), patch.object(executors, "on_cores", here), limits:
        command(["sweep", *words, *outputs, "--max-instructions", "2000"])


def spaces(rng):
    Path("store.jsonl").unlink(missing_ok=True)
    if rng.random() < 0.3:
        _sweep("saxpy.cu", "64", "1", *damaged_words(rng, SPACE.split()))
    else:
        Path("t1.json").write_text(json.dumps(damaged_tree(rng, T1)))
        _sweep("t1.json")


def measurements(rng):
    """A table or a T4 file, and sometimes the store of an earlier sweep."""
    Path("t1.json").write_text(json.dumps(T1))
    (store := Path("store.jsonl")).unlink(missing_ok=True)
    if rng.random() < 0.25:
        _sweep("t1.json")
        head, *entries = map(json.loads, store.read_text().splitlines())
        store.write_text("\n".join(map(json.dumps, [head, *damaged_tree(rng, entries)])))
        return _sweep("t1.json")
    if rng.random() < 0.5:
        (path := Path("times.csv")).write_text(damaged_text(rng, rng.choice(TABLES)))
    else:
        (path := Path("times.json")).write_text(json.dumps(damaged_tree(rng, T4)))
    return _sweep("t1.json", "--measured", str(path))


def diffs(rng):
    sound, gate = saxpy_report("h100"), ["--fail-if", "time>5000%"]
    is_gate = rng.random() < 0.2
    pair = [sound, sound if is_gate else damaged_tree(rng, sound)]
    for name, document in zip(("a.json", "b.json"), rng.sample(pair, 2), strict=True):
        Path(name).write_text(json.dumps(document))
    gate = damaged_words(rng, gate) if is_gate else gate
    command(["diff", "a.json", "b.json", "--all", "--json", "diff.json", *gate])
