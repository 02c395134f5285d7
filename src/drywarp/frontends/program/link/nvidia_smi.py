"""Stands in for `nvidia-smi`, as far as build scripts query it."""

from __future__ import annotations

import argparse
import os
import sys
import uuid

from drywarp.machine import find_machine
from drywarp.machine.schema import Machine

DRIVER_VERSION = "580.00"  # the first that runs CUDA 13


def uuid_of(machine: Machine) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, f"drywarp {machine.name}")


def main() -> None:
    parser = argparse.ArgumentParser("nvidia-smi", description="drywarp's stand-in.")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id", choices=["0"])
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="csv")
    given, machine = parser.parse_args(), find_machine(os.environ["DRYWARP_GPU"])
    if not given.query_gpu:
        print(f"GPU 0: {machine.title} (UUID: GPU-{uuid_of(machine)})")
        return
    capability = int(machine.arch.removeprefix("sm_"))
    clock = round(machine.clock_mhz), "MHz"
    known: dict[str, tuple[object, str]] = {
        **dict.fromkeys(("name", "gpu_name"), (machine.title, "")),
        **dict.fromkeys(("uuid", "gpu_uuid"), (f"GPU-{uuid_of(machine)}", "")),
        **dict.fromkeys(("memory.total", "memory.free"), (machine.dram.bytes >> 20, "MiB")),
        **dict.fromkeys(("clocks.max.sm", "clocks.max.graphics", "clocks.sm"), clock),
        "memory.used": (0, "MiB"),
        "compute_cap": (f"{capability // 10}.{capability % 10}", ""),
        "driver_version": (DRIVER_VERSION, ""),
        "index": (0, ""),
        "count": (1, ""),
    }
    names = [name.strip() for name in given.query_gpu.split(",")]
    for name in set(names) - known.keys():
        sys.exit(f"drywarp's nvidia-smi has no field {name!r}. It has {', '.join(known)}.")
    if "noheader" not in given.format:
        print(", ".join(f"{name} [{known[name][1]}]".removesuffix(" []") for name in names))
    fields = [known[name][: 1 if "nounits" in given.format else 2] for name in names]
    print(", ".join(" ".join(map(str, field)).strip() for field in fields))


if __name__ == "__main__":
    main()
