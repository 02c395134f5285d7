"""Cubins, AMD's code objects and bundles, Nsight reports and NumPy files.

No tool runs on a damaged file: what it printed for the sound one stands in.
"""

import contextlib
import functools
import io
import struct
import zlib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import numpy as np
from elftools.elf.elffile import ELFFile
from fuzz.mutations import EDGES, damaged_bytes, damaged_text, damaged_tree, few
from fuzz.programs import launch
from fuzz.texts import command, compiled_saxpy
from support import KERNELS
from tools.replay import report_writer

import drywarp
from drywarp.loader import cache
from drywarp.loader.amd.compiler import Clang
from drywarp.loader.options import parse_options
from drywarp.loader.request import Request
from drywarp.loader.tools import Workspace, open_workspace

_printed = {}


@contextlib.contextmanager
def _tools_answering(key, sound_case, change=str):
    """With the cache out of use."""
    with patch.object(cache, "fetch", lambda key: None), patch.object(cache, "store"):
        if key not in _printed:
            spawn = Workspace.spawn

            def recorded(*arguments):
                _printed[key] = spawn(*arguments).output()
                return SimpleNamespace(output=lambda: _printed[key])

            with patch.object(Workspace, "spawn", recorded):
                sound_case()
        job = SimpleNamespace(output=lambda: change(_printed[key]))
        with patch.object(Workspace, "spawn", lambda *_: job):
            yield


@functools.cache
def _tables(image):
    """The spans of an ELF file's headers, and of the sections that we read."""
    elf = ELFFile(io.BytesIO(image))
    ours = (".nv.info", ".note", ".symtab", ".rel", ".debug_", ".rodata", ".dynsym", ".strtab")
    sections = (it for it in elf.iter_sections() if it.name.startswith(ours) and it["sh_size"])
    headers = (elf["e_shoff"], elf["e_shnum"] * elf["e_shentsize"])
    return [(0, 64), headers, headers, *((it["sh_offset"], it["sh_size"]) for it in sections)]


def _load_damaged(rng, sound, damaged, gpu, name):
    def load(image):
        Path("kernel.bin").write_bytes(image)
        return drywarp.load("kernel.bin", gpu, name)

    with _tools_answering(sound, lambda: load(sound)):
        kernel = load(damaged)
    launch(rng, kernel)


def cubins(rng):
    flag, name = rng.choice((("-lineinfo", "gather"), ("-lineinfo", "gather"), ("-G", "caller")))
    sound = report_writer.compiled(flag).read_bytes()
    _load_damaged(rng, sound, damaged_bytes(rng, sound, _tables(sound)), "t4", name)


@functools.cache
def saxpy_for_amd():
    request = Request.checked(KERNELS / "saxpy.cu", "gfx942", None, parse_options(None, (), ()))
    with open_workspace() as shop:
        return Clang(shop).build(request, None, None).module.path.read_bytes()


def _with_damaged_metadata(rng, image):
    start = image.index(b"AMDGPU\0\0") + 8
    (size,) = struct.unpack_from("<I", image, start - 16)
    tree = msgspec.msgpack.decode(image[start : start + size])
    for unread in (".language", ".language_version", ".uniform_work_group_size"):
        tree["amdhsa.kernels"][0].pop(unread, None)  # which makes room
    try:
        note = msgspec.msgpack.encode(damaged_tree(rng, tree))[:size]
    except (UnicodeError, OverflowError):
        return image
    head = image[: start - 16] + struct.pack("<I", len(note)) + image[start - 12 : start]
    return head + note.ljust(size, b"\0") + image[start + size :]


def code_objects(rng):
    sound = saxpy_for_amd()
    if rng.random() < 0.4:
        damaged = _with_damaged_metadata(rng, sound)
    else:
        damaged = damaged_bytes(rng, sound, _tables(sound))
    _load_damaged(rng, sound, damaged, "mi300x", None)


def bundles(rng):
    sound, target = saxpy_for_amd(), b"hipv4-amdgcn-amd-amdhsa--gfx942"
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 128, len(sound), len(target))
    bundle = (head + target).ljust(128, b"\0") + sound
    if is_packed := rng.random() < 0.5:
        bundle = b"CCOB" + struct.pack("<HH16x", 2, 0) + zlib.compress(bundle, 1)
    damaged = damaged_bytes(rng, bundle, [(4, 32) if is_packed else (24, 64)])
    _load_damaged(rng, sound, damaged, "mi300x", None)


def disassembly(rng):
    """The text of nvdisasm, or of LLVM for GCN, around the instructions as well."""
    sound, gpu, name = rng.choice(
        (
            (report_writer.compiled("-lineinfo").read_bytes(), "t4", "gather"),
            (saxpy_for_amd(), "mi300x", None),
        )
    )
    Path("kernel.bin").write_bytes(sound)
    load = functools.partial(drywarp.load, "kernel.bin", gpu, name)
    with _tools_answering(sound, load, lambda text: damaged_text(rng, text)):
        kernel = load()
    launch(rng, kernel)


def nsight(rng):
    """Its bytes, or the values of its metrics."""
    sound, path = report_writer.gather(), Path("r.ncu-rep")

    def replay():
        command(["replay", str(path), "--source", "--what-if", "none"])

    whole = report_writer.write(path, sound).read_bytes()
    with _tools_answering("nsight", replay):
        if rng.random() < 0.4:
            after = len(sound.module.cubin) + 32
            path.write_bytes(damaged_bytes(rng, whole, [(0, 48), (after, len(whole) - after)]))
        else:
            report_writer.write(path, sound.changed(metrics=_damaged_metrics(rng, sound.metrics)))
        replay()


def _damaged_metrics(rng, sound):
    metrics = dict(sound)
    values = [*(it for it in EDGES if it < 1 << 64), 0, 0, -1.0, 1e-300, 1e300, np.nan, np.inf, "x"]
    read = [it for it in metrics if it.startswith(("launch__", "device__", "inst_", "memory_"))]
    for _ in few(rng):
        name = rng.choice(rng.choice((read, list(sound))))
        if isinstance(old := metrics.pop(name, None), dict) and old and rng.random() < 0.8:
            metrics[name] = old | {rng.choice([*old, rng.choice(values)]): rng.choice(values)}
        elif rng.random() < 0.9:
            metrics[name] = rng.choice(values)
    return metrics


def arrays(rng):
    with compiled_saxpy():
        path = Path(rng.choice(("x.npy", "all.npz")))
        sound = path.read_bytes()
        if path.suffix == ".npy" and rng.random() < 0.7:
            header = damaged_text(rng, sound[10:128].decode().strip()).encode()[:9000] + b"\n"
            path.write_bytes(sound[:8] + struct.pack("<H", len(header)) + header + sound[128:])
        else:
            path.write_bytes(damaged_bytes(rng, sound))
        command(["run", "saxpy.cu", "64", "1", "@x.npy", "@all.npz:y", "--grid=1", "--block=64"])
