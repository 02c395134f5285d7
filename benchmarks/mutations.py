"""How many single deletions `check` catches: python benchmarks/mutations.py [FILE ...]

Each barrier, wait, fence and initialisation of the acceptance kernels and the examples is deleted
in turn. A missed one whose machine code is the original's, but for NOPs, is counted apart.
"""

import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from workloads import ROOT

import drywarp
from drywarp.cli.app import app
from drywarp.cli.launching import prepare
from drywarp.cli.request import make_request

sys.path.insert(0, str(ROOT / "tests"))
from cases import CASES, TensorMap

# What to delete, and what to leave in its place.
DELETIONS = {
    "barrier": [
        (r"\b(__syncthreads|__syncwarp|cluster_sync|synchronise)\(\);", ";"),
        (r"bar\.sync \d+, \d+;", ""),
    ],
    "wait": [
        (r"(?<!void )\bwait\(.*?\);", ";"),
        (r"while \(!done\)", "while (false)"),
        (r"(cp\.async[.\w]*|wgmma)\.(wait|commit)_group[^;\"]*;", ""),
        (r"tcgen05\.wait::\w+[^;\"]*;", ""),
        (r"(?<!void )\bcommit\(.*?\);", ";"),
    ],
    "fence": [
        (r"(?<![\w.])(wgmma\.fence|tcgen05\.fence|fence\.)[^;\"]*;", ""),
        (r"__threadfence\(\);", ";"),
    ],
    "initialisation": [
        (
            r"(?m)(?<!for \()\b((?:float|int|unsigned|acc4) \w+(?:\[[^=\n;]*\])?)"
            r" = (?:0|0\.0f|-3\.0e38f|\{[0, ]*\})(?=[;,])",
            r"\1",
        ),
        (r"(, sum) = 0\.0f", r"\1"),
        (r"\b\w+\[threadIdx\.x\] = 0;", ";"),
        (r"mbarrier\.init\.[^;\"]*;", ""),
    ],
}
EXAMPLES = [
    "rmsnorm.cu --kernel thread_per_row m=512",
    "rmsnorm.cu --kernel block_per_row m=512",
    "rmsnorm.cu --kernel rows_per_block m=512",
    "sgemm.cu N=128 K=128",
    "transpose.cu n=128",
    "gemm/naive.cu N=64 K=64",
    "gemm/mma.cu N=128 K=256",
    "gemm/mma.cu N=128 K=256 -D STAGES=3",
    "gemm/wgmma.cu N=256 K=512",
    "gemm/wgmma.cu N=256 K=512 -D CLUSTER=2",
    "gemm/tcgen05.cu M=768 N=256 K=512 --grid 1",
    "gemm/tcgen05.cu M=768 N=256 K=512 --grid 2 -D BLOCKS=2 -D STAGES=2",
    "tuning/blur.cu n=64 -D STAGED=1",
]
Launch = tuple[drywarp.Kernel, list[object], dict[str, object]]


class Subject(NamedTuple):
    source: Path
    launch: Callable[[Path], Launch]  # of a copy of the source


def acceptance_launch(case, path: Path) -> Launch:
    gpu = "mi210" if case.level == "mfma" else "h100"
    args = case.make_args(np.random.default_rng(1))
    args = [drywarp.TensorMap(**vars(it)) if isinstance(it, TensorMap) else it for it in args]
    options = {it: getattr(case, it) for it in ("grid", "block", "shared", "cluster", "symbols")}
    return drywarp.load(path, gpu, case.kernel, case.constants), args, options


def example_launch(words: list[str], path: Path) -> Launch:
    group = typer.main.get_command(app)
    root = group.make_context("drywarp", ["check"], obj=words)
    kernel, binding = prepare(
        make_request(group.commands["check"].make_context("check", [str(path), *words], root))
    )
    return kernel, binding.args, binding.keywords


def subjects() -> Iterator[Subject]:
    for case in CASES:
        if case.level not in ("faulty", "triton"):
            yield Subject(
                ROOT / "tests/kernels" / case.source,
                lambda path, case=case: acceptance_launch(case, path),
            )
    for file, *words in map(str.split, EXAMPLES):
        yield Subject(
            ROOT / "examples" / file, lambda path, words=words: example_launch(words, path)
        )


def mutants(text: str) -> Iterator[tuple[str, int, str, str]]:
    for kind, deletions in DELETIONS.items():
        for pattern, rest in deletions:
            for it in re.finditer(pattern, text):
                line = text.count("\n", 0, it.start()) + 1
                yield kind, line, it[0], text[: it.start()] + it.expand(rest) + text[it.end() :]


def verdict(launch: Launch) -> str:
    kernel, args, options = launch
    try:
        findings = kernel.check(*args, **options | {"max_instructions": 3e7}).findings
    except drywarp.KernelFault as fault:
        return fault.kind
    return findings[0].kind if findings else ""


def main() -> None:
    warnings.simplefilter("ignore")
    results: dict[tuple[str, int, str, str], set[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for source, launch in subjects():
            if sys.argv[1:] and source.name not in sys.argv[1:]:
                continue
            original = launch(source)
            if found := verdict(original):
                print(f"False alarm on {source.name}: {found}")
            code = [it.text for it in original[0].code.listing if it.text != "NOP"]
            for kind, line, deleted, text in mutants(source.read_text()):
                (path := Path(folder, source.name)).write_text(text)
                mutant = launch(path)
                own = results.setdefault((source.name, line, kind, deleted), set())
                found = verdict(mutant)
                if found or [it.text for it in mutant[0].code.listing if it.text != "NOP"] != code:
                    own.add(found)
    totals: Counter[tuple[str, str]] = Counter()
    for (name, line, kind, deleted), verdicts in results.items():
        outcome = "caught" if any(verdicts) else "missed" if verdicts else "same code"
        totals[kind, outcome] += 1
        print(f"{outcome:10}{name}:{line}: {deleted[:60]}  {' '.join(sorted(verdicts))}")
    for kind in DELETIONS:
        print(
            f"{kind}:",
            ", ".join(f"{totals[kind, it]} {it}" for it in ("caught", "missed", "same code")),
        )


if __name__ == "__main__":
    main()
