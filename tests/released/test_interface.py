"""Each name, parameter, flag and JSON key of the release is still there. More may be."""

import functools
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from released.surface import RELEASE, json_of, keys, output, parameters, read_json, run, step

import drywarp

INTERFACE = read_json(RELEASE / "interface.json")
ATTRIBUTES = tomllib.loads((RELEASE / "attributes.toml").read_text())
LAUNCH = {"grid": 32, "block": 128}


def test_exported_names():
    assert set(INTERFACE["names"]) <= set(drywarp.__all__)
    assert all(callable(getattr(drywarp, name)) for name in INTERFACE["names"])
    assert issubclass(drywarp.KernelFault, drywarp.Error)
    assert issubclass(drywarp.Unsupported, drywarp.Error)


@pytest.mark.parametrize("name", INTERFACE["parameters"])
def test_parameters(name):
    then = INTERFACE["parameters"][name]
    now = parameters(functools.reduce(getattr, name.split("."), drywarp))
    assert now["positional"][: len(then["positional"])] == then["positional"]
    for parameter, default in then["defaults"].items():
        assert parameter in now["defaults"]
        assert default in (None, now["defaults"][parameter]), parameter
    added = now["defaults"].keys() - then["defaults"].keys()
    assert not [parameter for parameter in added if now["defaults"][parameter] is None]


def kernel():
    return drywarp.load("inputs/gather.cu", gpu="h100")


def arrays():
    return np.ones(65536, np.float32), np.zeros(4096, np.float32)


def fault():
    with pytest.raises(drywarp.KernelFault) as caught:
        kernel().run(*arrays(), grid=33, block=128)
    assert caught.value.kind == "out-of-bounds"
    return caught.value


def sweep():
    """With each option of `profile` that it took as `**options`."""
    return drywarp.sweep(
        "inputs/gather.cu",
        "h100",
        args=["in=rand:64K", "out=zeros:4096"],
        measured="inputs/times.csv",
        workers=1,
        grid=32,
        block=[64, 128],
        shared=0,
        cluster=1,
        symbols={},
        exact=True,
        cache="warm",
        clock="base",
        carveout=100,
        overrides={"l2.bytes": "40M"},
        max_instructions=10**6,
        allow_overread=True,
    )


RESULTS = {
    "kernel": kernel,
    "run": lambda: kernel().run(*arrays(), **LAUNCH),
    "fault": fault,
    "report": lambda: kernel().profile(*arrays(), **LAUNCH, timeline=10),
    "diff": lambda: drywarp.diff("reports/nvidia.json", "reports/tensor.json"),
    "sweep": sweep,
    "occupancy": lambda: drywarp.occupancy("h100", threads=256, registers=64),
    "probe": lambda: drywarp.probe("fp64+fp32@8", "v100"),
    "schedule": lambda: drywarp.schedule(Path("inputs/block.s").read_text(), "rocket"),
    "collective": lambda: drywarp.collective("all-reduce", 1 << 20, "hgx-h100-8"),
    "step": step,
    "outcome": lambda: step().predict(),
}


def has(value, path):
    """Lists and tables are looked into."""
    if isinstance(value, list | dict):
        return any(has(it, path) for it in (value.values() if isinstance(value, dict) else value))
    name, _, rest = path.partition(".")
    return hasattr(value, name) and (not rest or has(getattr(value, name), rest))


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_attributes(name):
    result = RESULTS[name]()
    assert not [path for path in ATTRIBUTES[name] if not has(result, path)]


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_flags(command):
    """A command line is parsed before --help is acted on, so nothing runs."""
    flags = INTERFACE["flags"][command]
    assert run(f"{command} --help --no-such-flag")[0] == 2
    valued = [flag + "=" * flag.startswith("--") + "1" for flag in flags if flags[flag]]
    text = output(f"{command} --help {' '.join(valued)}")
    for flag, value in flags.items():
        if value is None:
            output(f"{command} --help {flag}")
        elif "|" in value:
            assert all(choice in text for choice in re.findall("[a-z][a-z0-9]+", value)), flag


def lost(then, now):
    """The keys that are gone, or that hold another type. Null suits any."""
    return [
        path
        for path, kind in then.items()
        if path not in now or (kind and now[path] not in (kind, None))
    ]


@pytest.mark.parametrize("line", INTERFACE["json"])
def test_json_keys(line):
    if "--gpu mi300x" in line:
        pytest.importorskip("ziglang")
    assert not lost(INTERFACE["json"][line], keys(json_of(line)))


def test_json_keys_of_a_step(tmp_path):
    step().predict().save(tmp_path / "step.json")
    assert not lost(INTERFACE["step"], keys(read_json(tmp_path / "step.json")))


def test_names_of_gpus_cores_and_systems():
    listed = json_of("machines")
    names = {it["name"] for kind in ("machines", "cores", "systems") for it in listed[kind]}
    assert set(INTERFACE["models"]) <= names
