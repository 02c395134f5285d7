"""Writes Nsight Compute reports of our own kernels, with `profile` standing in for the GPU.

The bytes are put together here, without protobuf, so that the reader's tables are tested too.
"""

import dataclasses
import functools
import hashlib
import os
import struct
import subprocess
from pathlib import Path

import numpy as np

import drywarp
from drywarp.files import atomic_write
from drywarp.loader.cuda import toolkit

SOURCE = Path(__file__).with_name("kernels.cu")
BASE = 0x7F00_0001_0000
DEVICE = {
    "display_name": "Tesla T4",
    "compute_capability_major": 7,
    "compute_capability_minor": 5,
    "multiprocessor_count": 40,
    "l2_cache_size": 4 << 20,
    "l2s_count": 32,
    "total_memory": 15 << 30,
    "global_memory_bus_width": 256,
    "memory_clock_rate": 5_001_000,
    "max_warps_per_multiprocessor": 32,
}
BY_INSTRUCTION = {
    "thread_inst_executed": "threads",
    "thread_inst_executed_true": "threads_true",
    "smsp__branch_targets_threads_divergent": "divergent",
    "memory_l1_tag_requests_global": "global_lines",
    "memory_l2_theoretical_sectors_global": "global_sectors",
    "memory_l2_theoretical_sectors_global_ideal": "global_ideal_sectors",
    "memory_l2_theoretical_sectors_local": "local_sectors",
    "memory_l1_wavefronts_shared": "shared_wavefronts",
    "memory_l1_wavefronts_shared_ideal": "shared_ideal_wavefronts",
}


@dataclasses.dataclass(frozen=True)
class Module:
    cubin: bytes
    functions: dict = dataclasses.field(default_factory=dict)  # name to address
    sources: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Launch:
    symbol: str
    module: Module
    metrics: dict  # a value that is a dict holds instances
    truth: drywarp.Report

    def changed(self, **fields):
        return dataclasses.replace(self, **fields)

    def having(self, metrics):
        return self.changed(metrics=self.metrics | metrics)

    def on(self, **attributes):
        return self.having({f"device__attribute_{k}": v for k, v in attributes.items()})

    def without(self, *parts):
        kept = {k: v for k, v in self.metrics.items() if not any(part in k for part in parts)}
        return self.changed(metrics=kept)


def compiled(flag):
    """The cubin's path. It stays beside the tests' cache, so nvcc runs once."""
    key = hashlib.sha256(ascii((SOURCE, SOURCE.read_text(), toolkit.fingerprint())).encode())
    folder = Path(os.environ["DRYWARP_CACHE_DIR"]).parent / "test-sources"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{key.hexdigest()[:12]}{flag}.cubin"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        command = [toolkit.find("bin/nvcc"), "-cubin", "-arch=sm_75", flag, SOURCE, "-o", draft]
        subprocess.run(command, check=True)
        draft.replace(path)
    return path


@functools.cache
def gather():
    kernel = drywarp.load(path := compiled("-lineinfo"), "t4", "gather")
    arrays = np.ones(4 * 65536, np.float32), np.zeros(8192, np.float32)
    truth = kernel.profile(*arrays, 4, grid=64, block=128, clock=1200)
    return _launch("gather", Module(path.read_bytes()), truth, {0: BASE})


@functools.cache
def caller():
    """A debug build, whose callee has its own section. As can happen, that is listed first."""
    kernel = drywarp.load(path := compiled("-G"), "t4", "caller")
    truth = kernel.profile(np.ones(256, np.float32), grid=2, block=128, clock=1200)
    starts = {kernel.code.labels["cube"]: BASE - 0x4000, 0: BASE}
    module = Module(path.read_bytes(), {"cube": BASE - 0x4000, "caller": BASE})
    return _launch("caller", module, truth, starts)


def _launch(symbol, module, truth, starts):
    def by_address(value_of):
        found = {}
        for instruction in truth.instructions:
            start = max(start for start in starts if start <= instruction.offset)
            found[starts[start] + instruction.offset - start] = value_of(instruction)
        return found

    def sparse(value_of):
        return {address: value for address, value in by_address(value_of).items() if value}

    metrics = truth.metrics | {f"device__attribute_{k}": v for k, v in DEVICE.items()}
    metrics["dram__cycles_elapsed.avg.per_second"] = 5e9
    metrics["dram__bytes.sum.peak_sustained"] = 64.0
    metrics["launch__function_pcs"] = dict(enumerate(starts.values()))
    metrics["inst_executed"] = by_address(lambda it: it.executed)
    for name, key in BY_INSTRUCTION.items():
        metrics[name] = sparse(lambda it, key=key: it.counters.get(key))
    for reason in truth.stalls:
        name = f"smsp__pcsamp_warps_issue_stalled_{reason}".replace("instruction", "instructions")
        metrics[name] = sparse(lambda it, reason=reason: it.stalls.get(reason))
        metrics[f"{name}_not_issued"] = metrics[name]
    return Launch(symbol, module, metrics, truth)


def write(path, *launches, command="ncu --set full -o report ./app", others=(), ranges=0):
    """As in ncu's files, names come bit by bit, and the command line after the first launch."""
    names, keys, blocks = {}, {}, []
    for module in (*others, *(launch.module for launch in launches)):
        if id(module) not in keys:
            keys[id(module)] = 0x5500_0000_0000 + len(keys)
            blocks.append(_block(_field(1, 1), _module(keys[id(module)], module)))
            blocks.append(_block(_field(1, 1), _field(1, keys[id(module)])))  # again, but empty
    for launch in launches:
        new = [name for name in launch.metrics if name not in names]
        names |= {name: number for number, name in enumerate(new, len(names))}
        body = _field(5, launch.symbol) + _field(6, "function")
        body += _field(15, _field(1, keys[id(launch.module)]))
        body += b"".join(_field(13, _metric(names[k], v)) for k, v in launch.metrics.items())
        blocks.append(_block(_field(2, 1) + _field(4, b"".join(_field(1, n) for n in new)), body))
    blocks += [_block(_field(7, 1), _field(1, 1))] * ranges
    blocks.append(_block(_field(3, _field(1, 1) + _field(11, command))))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as stream:
        stream.write(b"NVR\0" + _sized(_field(1, 7)) + b"".join(blocks))
    return path


def _module(key, module):
    files = (_field(1, _field(1, k) + _field(2, v)) for k, v in module.sources.items())
    functions = (_field(1, _field(1, k) + _field(2, v)) for k, v in module.functions.items())
    tables = _field(8, b"".join(files)) + _field(9, b"".join(functions))
    return _field(1, key) + _field(4, module.cubin) + tables


def _metric(number, value):
    if not isinstance(value, dict):
        return _field(1, number) + _field(2, _value(value))
    instances = (_field(1, _value(k)) + _field(2, _value(v)) for k, v in value.items())
    return _field(1, number) + b"".join(_field(3, instance) for instance in instances)


def _value(value):
    return _field({str: 1, int: 5}.get(type(value), 3), value)


def _block(header, *records):
    payload = b"".join(map(_sized, records))
    return _sized(header + _field(5, len(payload))) + payload


def _sized(message):
    return struct.pack("<I", len(message)) + message


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])
