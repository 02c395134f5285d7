"""The share of a library's kernels in which no instruction is refused.

    python benchmarks/libraries.py libcublas.so.13 libcublasLt.so.13 --keep FOLDER

nvdisasm takes half a second to start and libraries hold thousands of cubins, so each distinct
encoding is disassembled once, as raw code, and lifted once with its registers renumbered to 0.
`--check N` loads N random kernels of each row as a user would, and compares the refusals.
"""

from __future__ import annotations

import argparse
import hashlib
import pickle
import random
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drywarp.isa.instruction import Instruction
from drywarp.isa.sass import build_program
from drywarp.loader.code_object import CodeObject, ListedInstruction
from drywarp.loader.cuda import fatbin, toolkit
from drywarp.loader.cuda.cubin import Cubin
from drywarp.loader.cuda.kernel import reachable_code, read_kernel
from drywarp.loader.request import Target
from drywarp.loader.tools import open_workspace

BATCH = 500_000
OPERATION_BITS = np.uint64((1 << 41) - 1)  # of the high word; the rest are control bits
LINE = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+([^;\n]*?)\s*;", re.MULTILINE)
REGISTER = re.compile(r"(?<!\.)\b(U?[RP]|B)\d+\b")
# Raw code has a number where a cubin has a label.
JUMP = re.compile(
    r"\b((?:BRA|BSSY|CALL\.REL|RET\.REL|WARPSYNC\.COLLECTIVE|LEPC)\b.*)(?<=[ ,])-?0x\w+$"
)


class Kernel(NamedTuple):
    symbol: str
    entry: int  # in the library
    lines: np.ndarray  # its distinct instructions, as indices


class LaunchWork(NamedTuple):
    listing: list[ListedInstruction]
    kernels: list[Kernel]
    instructions: int


def disassemble(target: Target, words: np.ndarray) -> list[str]:
    with open_workspace() as shop:
        words.tofile(shop.folder / "raw")
        arch = f"SM{target.sm}{'a' * (target.sm >= 90)}"
        job = toolkit.start(shop, "nvdisasm", "-b", arch, "-ndf", "-raw", "raw")
        texts = LINE.findall(job.output())
    assert len(texts) == len(words)
    return [
        JUMP.sub(r"\1`(there)", REGISTER.sub(r"\g<1>0", t.replace(".reuse", ""))) for t in texts
    ]


def measure_work(library: Path, sm: int) -> LaunchWork:
    """Of the cubins for this target, with its `a` and `f` variants."""
    places, pieces = [], []
    with fatbin.entries(library) as entries:
        for number, entry in enumerate(entries):
            if not entry.is_ptx and entry.target.sm == sm:
                cubin = Cubin(library, entry.read())
                for symbol in cubin.kernels.values():
                    code = b"".join(each.data for each in reachable_code(cubin, [symbol]))
                    places.append((symbol.name, number))
                    pieces.append(np.frombuffer(code, np.uint64).reshape(-1, 2))
    if not pieces:
        return LaunchWork([], [], 0)
    words = np.concatenate(pieces)
    high = words[:, 1] & OPERATION_BITS
    order = np.lexsort((words[:, 0], high))
    is_first = np.append(True, (np.diff(words[order, 0]) | np.diff(high[order])) != 0)
    distinct = words[order[is_first]]
    lines: dict[str, tuple[int, bytes]] = {}
    numbers = []
    for batch in np.split(distinct, range(BATCH, len(distinct), BATCH)):
        for text, word in zip(disassemble(Target(sm), batch), batch, strict=True):
            numbers.append(
                (lines.get(text) or lines.setdefault(text, (len(lines), word.tobytes())))[0]
            )
    line_of = np.empty(len(words), np.int32)
    line_of[order] = np.array(numbers)[np.cumsum(is_first) - 1]
    parts = np.split(line_of, np.cumsum([len(piece) for piece in pieces])[:-1])
    return LaunchWork(
        [ListedInstruction(16 * number, text, word) for text, (number, word) in lines.items()],
        [Kernel(*place, np.unique(part)) for place, part in zip(places, parts, strict=True)],
        len(words),
    )


def kept_census(library: Path, sm: int, folder: Path | None) -> LaunchWork:
    if folder is None:
        return measure_work(library, sm)
    with library.open("rb") as stream:
        path = folder / f"{hashlib.file_digest(stream, 'sha256').hexdigest()[:16]}-{sm}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        listing, kernels, count = measure_work(library, sm)
        path.write_bytes(pickle.dumps((listing, list(map(tuple, kernels)), count)))
    listing, kernels, count = pickle.loads(path.read_bytes())
    return LaunchWork(listing, list(map(Kernel._make, kernels)), count)


def lift(listing: list[ListedInstruction], sm: int) -> tuple[Instruction, ...]:
    code = CodeObject(
        **dict.fromkeys(("name", "symbol", "compiler"), ""),
        **dict.fromkeys(("parameter_base", "registers", "static_shared", "stack", "barriers"), 0),
        arch=f"sm_{sm}",
        listing=tuple(listing),
        labels={"there": 0},
        parameters=(),
    )
    return build_program(code).instructions


def refusals_when_loaded(library: Path, kernel: Kernel) -> set[str]:
    with open_workspace() as shop, fatbin.entries(library) as entries:
        path = shop.folder / "kernel.cubin"
        path.write_bytes(entries[kernel.entry].read())
        code = read_kernel(shop, Cubin(path), kernel.symbol, "CUDA", lambda: None)
    return {
        REGISTER.sub(r"\g<1>0", i.refusal) for i in build_program(code).instructions if i.refusal
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="+", type=Path)
    parser.add_argument("--targets", nargs="+", type=int, default=[80, 90, 120])
    parser.add_argument("--keep", type=Path, help="a folder for the disassembly, between runs")
    parser.add_argument("--check", type=int, default=0, metavar="N")
    options = parser.parse_args()

    left: Counter[tuple[int, str]] = Counter()
    checked = agreeing = 0
    print("| Library | Target | Instructions | Kernels | None refused |\n|---|---|--:|--:|--:|")
    for sm in options.targets:
        totals = np.zeros(3, int)
        for library in options.libraries:
            launch_work = kept_census(library, sm, options.keep)
            refusals = np.array([each.refusal for each in lift(launch_work.listing, sm)], object)
            refused = [set(refusals[kernel.lines]) - {None} for kernel in launch_work.kernels]
            left.update((sm, reason) for reasons in refused for reason in reasons)
            row = launch_work.instructions, len(refused), refused.count(set())
            totals += row
            print_row(library.name, sm, *row)
            for index in random.Random(sm).sample(range(row[1]), min(options.check, row[1])):
                found = refusals_when_loaded(library, launch_work.kernels[index])
                checked, agreeing = checked + 1, agreeing + (found == refused[index])
                if found != refused[index]:
                    print(
                        f"{launch_work.kernels[index].symbol} differs in {found ^ refused[index]}"
                    )
        print_row("All", sm, *totals)
    print("\n| Target | Refused | Kernels |\n|---|---|--:|")
    for (sm, reason), count in sorted(left.items(), key=lambda item: (item[0][0], -item[1])):
        print(f"| sm_{sm} | {reason} | {count:,} |")
    if checked:
        print(f"\n{agreeing} of {checked} kernels have the same refusals when loaded.")


def print_row(name: str, sm: int, instructions: int, kernels: int, clean: int) -> None:
    if kernels:
        share = f"{clean:,} ({1000 * clean // kernels / 10}%)"
        print(f"| {name} | sm_{sm} | {instructions:,} | {kernels:,} | {share} |", flush=True)


if __name__ == "__main__":
    main()
