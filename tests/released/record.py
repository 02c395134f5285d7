"""Writes the files that tests/released keeps of a release. README.md there says how to run it."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import report_writer
import surface
from surface import json_of, keys, output, parameters

import drywarp

ALONE = {
    "alone-nvidia": "h100",
    "alone-amd": "mi300x",
    "alone-multiprocessor": "gp100",
    "alone-core": "sifive-u74",
    "alone-system": "hgx-h100-8",
}
SWEEP = "sweep inputs/gather.cu -j 1 --block 64 --block 128 --block 2048"
JSON_COMMANDS = [
    "profile inputs/gather.cu --what-if all --trace warps.json",
    "profile inputs/gather.cu --gpu mi300x",
    "profile inputs/tensor.cu",
    "run inputs/gather.cu",
    "diff reports/nvidia.json reports/tensor.json --fail-if 'registers>128'",
    f"{SWEEP} --measured inputs/times.csv",
    "replay inputs/gather.ncu-rep",
    "replay inputs/gather.ncu-rep inputs/empty.ncu-rep",
    "occupancy inputs/gather.cu",
    "occupancy --gpu mi210 --threads 256 --registers 28 --sgprs 80 --shared 16K",
    "schedule inputs/block.s --ready",
    "schedule inputs/gather.cu --gpu h100",
    "probe fp64 --gpu v100",
    "probe --probe 4fp64+4fp32 --gpu v100 --gpu machines/hypothesis.toml",
    "probe --probe fp64 --gpu v100 --gpu machines/hypothesis.toml --measured inputs/probes.csv",
    "collective all-reduce 1M",
    "machines",
    "machines h100",
    "machines rocket",
    "machines hgx-h100-8",
]
METHODS = {
    "Kernel": ["run", "profile"],
    "Report": ["to_json", "save", "save_html", "load"],
    "Step": ["copy", "kernel", "collective", "predict"],
}


def write_machines():
    for name, shipped in ALONE.items():
        figures = {
            path: it["value"] for path, it in json_of(f"machines {shipped}")["figures"].items()
        }
        if "gpu" in figures:
            figures["gpu"] = "alone-nvidia.toml"
        lines = ["format = 1", f'title = "Every figure of {shipped}"', ""]
        lines += [f"{path} = {json.dumps(value)}" for path, value in figures.items()]
        Path(f"machines/{name}.toml").write_text("\n".join(lines) + "\n")


def write_reports():
    Path("reports").mkdir()
    arrays = np.ones(65536, np.float32), np.zeros(4096, np.float32)
    kernel = drywarp.load("inputs/gather.cu", "h100")
    report = kernel.profile(*arrays, grid=32, block=128, what_if="all", timeline=40)
    report.save("reports/nvidia.json")
    output("profile inputs/gather.cu --gpu mi300x --json reports/amd.json")
    output("profile inputs/tensor.cu --json reports/tensor.json")
    report_writer.write(Path("inputs/gather.ncu-rep"), report_writer.gather())
    Path("inputs/empty.ncu-rep").touch()
    output("replay inputs/gather.ncu-rep --json reports/replay.json")


def write_sweep():
    Path("sweep").mkdir()
    results = "--json sweep/rows.json --csv sweep/rows.csv --t4 sweep/rows.t4.json"
    output(f"{SWEEP} --store sweep/store.jsonl {results}")


def flags(command):
    """Each spelling in the help, with a value for it if it takes one."""
    found = {}
    for head in re.findall(r"^  (-\S+(?: \S+)*?)(?:  |$)", output(f"{command} --help"), re.M):
        names = re.findall(r"(?:^| )(--?[\w-]+)", head)
        found |= dict.fromkeys(names, None if head.endswith(names[-1]) else head.split()[-1])
    return found


def write_interface():
    commands = re.findall(r"^  (\w+)  ", output("--help").partition("Commands:")[2], re.M)
    exported = {name: getattr(drywarp, name) for name in drywarp.__all__}
    # Users get these from drywarp, and do not construct them.
    made = ("Error", "KernelFault", "Unsupported", "Kernel", "Report")
    functions = {name: it for name, it in exported.items() if name not in made}
    for owner, names in METHODS.items():
        functions |= {f"{owner}.{name}": getattr(exported[owner], name) for name in names}
    surface.step().predict().save("step.json")
    listed, data = json_of("machines"), Path(drywarp.__file__).with_name("machine") / "data"
    bases = "architectures/*.toml", "nccl/nccl-*.toml"
    interface = {
        "names": drywarp.__all__,
        "parameters": {name: parameters(it) for name, it in functions.items()},
        "flags": {command: flags(command) for command in ["", *commands]},
        "json": {line: keys(json_of(line)) for line in JSON_COMMANDS},
        "step": keys(surface.read_json("step.json")),
        "models": [it["name"] for kind in ("machines", "cores", "systems") for it in listed[kind]],
        "bases": sorted(path.stem for it in bases for path in data.glob(it)),
    }
    Path("interface.json").write_text(json.dumps(interface, indent=1) + "\n")
    Path("step.json").unlink()
    Path("warps.json").unlink()


if __name__ == "__main__":
    if Path("interface.json").exists():
        sys.exit("This folder holds the files of a release. Those are never written again.")
    write_machines()
    write_reports()
    write_sweep()
    write_interface()
