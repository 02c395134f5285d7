"""Outside tools that the scheduler is tested against, and `benchmarks/scheduling.py` too."""

import json
import random
import shutil
import subprocess
from functools import cache
from pathlib import Path

from drywarp.isa.riscv import read_assembly

ROUTINES = Path(__file__).with_name("routines.c")
GCC, CLANG, MCA = "riscv64-linux-gnu-gcc", "clang-19", "llvm-mca-19"
CPUS = {"rocket": "rocket-rv64", "sifive-u74": "sifive-u74"}


def missing(*tools):
    return [tool for tool in tools if not shutil.which(tool)]


def target(xlen):
    return [f"-march=rv{xlen}gc", "-mabi=" + {32: "ilp32d", 64: "lp64d"}[xlen]]


@cache
def compiled(compiler, xlen, *flags):
    command = [compiler, *[f"--target=riscv{xlen}"] * (compiler == CLANG), *target(xlen), *flags]
    command += ["-ffreestanding", "-fno-math-errno", "-fno-strict-aliasing", "-fno-stack-protector"]
    command += ["-S", "-o", "-", ROUTINES]
    return subprocess.check_output(command, text=True)


def compiled_blocks(least=4):
    """Distinct RV64 blocks as text, but for those with what `llvm-mca` does not time."""
    blocks = {}
    for compiler in (GCC, CLANG):
        for flags in (["-O1"], ["-O2"], ["-O3", "-funroll-loops"]):
            for block in read_assembly(compiled(compiler, 64, "-fno-pic", *flags)).blocks:
                lines = [line.text for line in block.lines]
                words = {line.split()[0] for line in lines}
                if len(lines) >= least and not words & {"call", "tail", "fence"}:
                    shape = tuple(line.split()[0] for line in lines)
                    blocks.setdefault(shape, "\n".join(lines) + "\n")
    return list(blocks.values())


def mca(block, core):
    """The issue cycles from 1, and the total less the cycle in which the last result retires."""
    command = [MCA, "-mtriple=riscv64", f"-mcpu={CPUS[core]}", "-mattr=+m,+a,+f,+d", "-json"]
    command += ["-iterations=1", "-timeline", "-timeline-max-cycles=0"]
    output = subprocess.run(command, input=block, text=True, capture_output=True, check=True).stdout
    (region,) = json.loads(output)["CodeRegions"]
    issued = [event["CycleIssued"] + 1 for event in region["TimelineView"]["TimelineInfo"]]
    return issued, region["SummaryView"]["TotalCycles"] - 1


def random_block(rng: random.Random, length, registers=6, pseudo=False):
    """Arithmetic, loads and stores on few registers, so that there are dependences of each kind."""
    names = [f"{file}{n}" for file, count in (("a", 8), ("t", 7), ("s", 12)) for n in range(count)]

    def x():
        return rng.choice(names[:registers])

    def f():
        return f"f{rng.randrange(min(registers, 32))}"

    def address():
        return f"{4 * rng.randrange(4)}({rng.choice(['gp', 'gp', 'tp'])})"

    makers = [
        (5, lambda: f"{rng.choice(['add', 'sub', 'xor', 'sll'])} {x()}, {x()}, {x()}"),
        (3, lambda: f"addi {x()}, {x()}, {rng.randrange(9)}"),
        (3, lambda: f"mul {x()}, {x()}, {x()}"),
        (1, lambda: f"divw {x()}, {x()}, {x()}"),
        (3, lambda: f"{rng.choice(['lw', 'lb', 'ld'])} {x()}, {address()}"),
        (2, lambda: f"{rng.choice(['sw', 'sh', 'sd'])} {x()}, {address()}"),
        (2, lambda: f"{rng.choice(['fadd.s', 'fmul.d'])} {f()}, {f()}, {f()}"),
        (1, lambda: f"fmv.x.d {x()}, {f()}"),
        (2 * pseudo, lambda: f"li {x()}, {rng.getrandbits(rng.choice([20, 40]))}"),
        (pseudo, lambda: rng.choice(["fence", "addi sp, sp, 16"])),
        (pseudo, lambda: f"addi gp, {rng.choice(['gp', 'tp'])}, {rng.choice([-4, 4])}"),
    ]
    weights, functions = zip(*makers, strict=True)
    return "".join(f"{make()}\n" for make in rng.choices(functions, weights, k=length))
