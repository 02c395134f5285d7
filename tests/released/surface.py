"""Describes drywarp from outside, in the same way for a release and for today's code."""

import contextlib
import inspect
import io
import json
import re
import shlex
from pathlib import Path

import drywarp
from drywarp.cli import main

RELEASE = Path(__file__).with_name("bef5103")
# Tables whose keys follow from the kernel, the machine or the timing, and not from the format.
OPEN_TABLES = re.compile(
    r"(^|/)(stalls|caused|sources|sources/\*|sensitivity|provenance|figures|busy|use|pipes)$"
    r"|^lines/\[\]/counters$|^measured/(samples/\[\]|metrics)$"
)
RESOURCES = ("dram", "l2", "l1", "issue", "dispatch", "lds", "last_level")


def run(line):
    """The exit status, standard output and standard error of a command line."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main(shlex.split(line))
    except SystemExit as stop:
        return stop.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()


def output(line):
    status, out, err = run(line)
    assert status == 0, f"drywarp {line}\n{err}"
    return out


def json_of(line):
    return json.loads(output(f"{line} --json -"))


def read_json(path):
    return json.loads(Path(path).read_text())


def leaves(value, path=()):
    """Each value of a document by its path. A table or a list stands there as its type."""
    if not isinstance(value, dict | list):
        return {path: value}
    found = {path: type(value)}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        found |= leaves(item, (*path, key))
    return found


def is_fixed(table, key, item):
    if table.endswith("utilization"):  # its other keys are the machine's units
        return key in RESOURCES
    is_pair_of_metrics = table == "metrics" and isinstance(item, dict)
    return not (is_pair_of_metrics or OPEN_TABLES.search(table))


def keys(document):
    """Each path of keys, such as `rows/[]/seconds`, with the JSON type that it holds."""
    found = {}

    def visit(value, path):
        kinds = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): None}
        found[path] = found.get(path) or kinds.get(type(value), "number")
        if isinstance(value, dict):
            for key, item in value.items():
                visit(item, f"{path}/{key if is_fixed(path, key, item) else '*'}".lstrip("/"))
        elif isinstance(value, list):
            for item in value:
                visit(item, f"{path}/[]")

    visit(document, "")
    return {path: kind for path, kind in found.items() if path and not path.endswith("*")}


def parameters(function):
    """Each name, and its default as text. `positional` lists those that can go by position."""
    every = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    named = [it for it in every if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)]
    return {
        "positional": [
            "*" if it.kind == it.VAR_POSITIONAL else it.name
            for it in every
            if it.kind <= it.VAR_POSITIONAL
        ],
        "defaults": {it.name: None if it.default is it.empty else repr(it.default) for it in named},
    }


def step():
    made = drywarp.Step("hgx-h100-8", gpus=2)
    copied = made.copy(1 << 20, source="host", target=None, stream="copy", after=None, name="in")
    done = made.kernel(1e-4, on=[0, 1], stream="compute", after=copied, name="work")
    made.collective("all-reduce", 1 << 20, on=None, stream="nccl", after=[done], name="sum")
    return made
