"""Gets what follows `--` ready to run: builds a source file, and refuses what cannot work."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from drywarp.errors import Error, Unsupported
from drywarp.files import note_inputs
from drywarp.frontends.program.processes import Command
from drywarp.loader.request import Target
from drywarp.machine.schema import Machine

REBUILD_ADVICE = (
    "Build it again under drywarp (`drywarp run -- make`, or `drywarp run -- nvcc ...`), or "
    "with nvcc's `-cudart shared`."
)


def prepare_command(
    command: Sequence[str], machine: Machine, environment: dict[str, str], folder: Path
) -> list[str]:
    if not command:
        raise Error("Give a command after --, as in: drywarp profile -- ./app 4096")
    if machine.vendor.abi != "cuda" or command[0].lower().endswith(".hip"):
        raise Unsupported("HIP programs are not supported yet. Name a kernel's file, without --.")
    first, *rest = command
    if first.lower().endswith(".cu"):
        return [str(_build(Path(first), machine, environment, folder)), *rest]
    if not (path := shutil.which(first, path=environment["PATH"])):
        hint = f" To run the file in this folder, write ./{first}." if Path(first).exists() else ""
        if "/" in first:
            hint = " It is not executable." if Path(first).exists() else ""
        raise Error(f"Cannot find the command {first}.{hint}")
    note_inputs(Path(path), *(Path(word) for word in rest if _is_file(word)))
    if problem := _runtime_problem(Path(path)):
        raise Unsupported(f"{first} {problem}. {REBUILD_ADVICE}")
    return list(command)


def _is_file(word: str) -> bool:
    with suppress(OSError, ValueError):
        return Path(word).is_file()
    return False


def _build(source: Path, machine: Machine, environment: dict[str, str], folder: Path) -> Path:
    if not source.is_file():
        raise Error(f"Cannot read {source}: there is no such file.")
    note_inputs(source)
    program = folder / "built" / source.stem
    program.parent.mkdir()
    arch = str(Target.with_all_features(Target.parse(machine.arch).sm))
    target = f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"
    flags = [target, "-O2", "-lineinfo", "--extended-lambda", "--expt-relaxed-constexpr"]
    flags += ["-Xcompiler=-g1"] * ("DRYWARP_CHECKS" in environment)  # for the lines of host code
    command = [
        environment["CUDACXX"],
        *flags,
        "-x",
        "cu",
        f"{source.absolute()}",
        "-lcuda",
        f"-o={program}",
    ]
    log_path = folder / "nvcc.log"
    with Command(command, environment | {"TMPDIR": str(folder)}, log_path) as nvcc:
        status = nvcc.wait()
    if status:
        log = log_path.read_text(errors="replace").strip()
        raise Error(
            f"nvcc could not build {source}. For flags or more files, build it with "
            f"`drywarp run -- nvcc ...`.\n{log[-4000:]}"
        )
    return program


def _runtime_problem(path: Path) -> str | None:
    """Why the stand-in cannot replace a program's runtime, if so."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with suppress(OSError, ValueError, OverflowError, ELFError), path.open("rb") as stream:
        elf = ELFFile(stream)
        tables = map(elf.get_section_by_name, (".dynstr", ".strtab"))
        imports, symbols = (it.data() if it else b"" for it in tables)
        if shared := re.search(rb"libcudart\.so\.(\d+)", imports):
            release = int(shared[1])
            return None if release == 13 else f"needs the runtime of CUDA {release}, not of CUDA 13"
        if elf.has_section(".nvFatBinSegment") or b"libcudart_static_" in symbols:
            return "has CUDA's runtime linked in statically, and that needs NVIDIA's own driver"
    return None
