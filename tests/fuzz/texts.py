"""What users type: listings, command lines, comments, machine files; and saved reports."""

import contextlib
import functools
import io
import json
import shlex
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
from fuzz.mutations import damaged_text, damaged_tree, few
from support import KERNELS

import drywarp
from drywarp.cli import main
from drywarp.loader.code_object import CodeObject
from drywarp.machine.catalog import DATA, find_any
from drywarp.render.page import script_data, template_context

EXAMPLES = KERNELS.parents[1] / "examples"
RISCV = (
    '.set N, 4*(2+1)\n.attribute arch, "rv32gc"\nf: li a0, N<<20\n.Lp: auipc a1, %pcrel_hi(x)\n'
    "lw a2, %pcrel_lo(.Lp)(a1)\n.cfi_undefined 1\nsw a2, x, t0 # c\nla t1, y\nbnez a0, f\nret\n",
    "#define K 8\n.equ M, K/2\n.text\ng: fld fa0, K(sp)\nfmadd.d fa1, fa0, fa0, fa2, rne\n"
    "amoadd.w.aq a0, a1, (a2)\ncsrr t0, cycle\n1: mul a3, a0, t0; div a4, a3, a0 /* c */\n"
    "addi sp, sp, -M\nsd a4, 0x10(sp)\nfence rw, rw\ncall h\nbltu a3, a4, 1b\n.word 7\njr ra\n",
)
SASS = (
    "/*0000*/  MUFU.EX2 R0, R1 ;      /* 0x0000000100007308 */\n/* 0x000e220000000800 */\n"
    ".L_x_0: /*0010*/  FADD R2, R0, R0 ; /* 0x0000000000027221 */\n/* 0x001fca0000000000 */\n"
    "/*0020*/  @P0 BRA `(.L_x_0) ;    /* 0xffffffe000000947 */\n/* 0x000fea000383ffff */\n",
    "LDG.E.64 R2, desc[UR4][R4.64+0x10]; @!P1 IMAD.WIDE R4, R2, 0x4, c[0x0][0x160];\n"
    "HMMA.16816.F32 R8, R12, R16, R8; DEPBAR.LE SB0, 0x1; BAR.SYNC 0x0; BRA 0x10; EXIT",
    "HGMMA.64x128x16.F32 R24, gdesc[UR4], R24, gsb0\nLDSM.16.M88.4 R4, [R2+0x80]\n"
    "LDGSTS.E.BYPASS.128 [R3], desc[UR8][R6.64], P0\nUTMALDG.2D [UR8], [UR4]\n"
    "WARPGROUP.DEPBAR.LE gsb0, 0x0\nF2F.F64.F32 R2, -|R5|.reuse\nATOMS.ADD R0, [R1.X4], R2\n",
)
LAUNCHES = (
    "n=64 a=2.5 x=rand:n y=zeros:n --grid '(n+31)/32' --block 32,1 --shared 1K",
    "64 -1e3 randn:8,8:f32 'full:2**6:ceil(n/3)' --grid 2x1 --block 1<<5 --cluster 2",
    "n=64 a=1:f32 x=@x.npy y=@all.npz:y --grid 1 --block n --allow-overread",
    "n=64 a=min(n,3)%2 x=randint:n:0:9 y=range:n --grid 2 --block 32 --symbol w=ones:4",
    "n=8 a=1 x=tensormap:rand:8,8:f32:8,8:32 --grid 1 --block 32",
)
PROFILE = "--what-if none --clock 1410 --carveout 50 --cache warm --set l2.latency=200"
COMMANDS = (
    "occupancy --gpu h100 --threads 256 --registers 64 --shared 16K --carveout 50",
    "occupancy --gpu mi300x --threads 16x16 --registers 64 --sgprs 32 --agprs 8",
    "collective all-reduce 1MiB 4K..16K --system hgx-h100-4",
    "collective all-to-all 64M --system pcie5-8 --json -",
    "probe dep:fp32 2fp64+3fp32@2 --gpu v100",
    "machines h100 --json -",
)
USES = {
    "gpus": "profile saxpy.cu 64 1 --grid 2 --block 64 --what-if none --gpu",
    "architectures": "machines",
    "multiprocessors": "probe fp32 --gpu",
    "cores": f"schedule {shlex.quote(str(EXAMPLES / 'block.s'))} --machine",
    "systems": "collective all-reduce 1MiB --system",
}


def command(words):
    """In this process. As in the API, a refusal is an `Error`."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", it) for it in ("strict", "replace"))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(words)
        except SystemExit as stop:
            if stop.code:
                err.seek(0)
                message = err.read()
                assert stop.code == 1 or (stop.code == 2 and message), (
                    f"status {stop.code}: {message}"
                )
                raise drywarp.Error(message or "a condition holds") from None


@functools.cache
def _saxpy(arch) -> CodeObject:
    gpu = "mi300x" if arch.startswith("gfx") else "h100"
    return drywarp.load(KERNELS / "saxpy.cu", gpu).code


@contextlib.contextmanager
def compiled_saxpy(comment=""):
    """Whatever the command line says, no compiler runs."""
    codes = {is_amd: _saxpy("gfx" * is_amd) for is_amd in (False, True)}
    Path("saxpy.cu").write_text(comment + (KERNELS / "saxpy.cu").read_text())
    np.save("x.npy", np.ones(64, np.float32))
    np.savez_compressed("all.npz", y=np.ones(64, np.float32))
    with patch(
        "drywarp.frontends.load.load_code", lambda path, arch, *_: codes[arch.startswith("gfx")]
    ):
        yield


def riscv(rng):
    text = damaged_text(rng, rng.choice(RISCV), "".join(RISCV))
    drywarp.schedule(text, rng.choice(("rocket", "sifive-u74")))


def sass(rng):
    drywarp.schedule(damaged_text(rng, rng.choice(SASS), "".join(SASS)), "h100")


def arguments(rng):
    verb, *options = rng.choice(("run", f"profile {PROFILE}")).split()
    words = [*shlex.split(rng.choice(LAUNCHES)), *options]
    with compiled_saxpy():
        command([verb, "saxpy.cu", *damaged_words(rng, words), "--max-instructions", "2000"])


def commands(rng):
    verb, *words = rng.choice(COMMANDS).split()
    command([verb, *damaged_words(rng, words)])


def damaged_words(rng, words):
    """A command line cannot hold NUL."""
    at = rng.choice([i for i, word in enumerate(words) if not word.startswith("--")])
    word = damaged_text(rng, words[at], " ".join(words)).replace("\0", "\udcff")
    return [*words[:at], word, *words[at + 1 :]]


def comments(rng):
    comment = damaged_text(rng, f"// drywarp: {rng.choice(LAUNCHES)}\n// drywarp: --gpu h100")
    with compiled_saxpy(comment + "\n"):
        command(["run", "saxpy.cu", "--max-instructions", "2000"])


@functools.cache
def _figures(name):
    return [(path, figure.value) for path, figure in find_any(name).figures.items()]


def machines(rng):
    """A shipped file with its text damaged, or an heir that changes some of its figures."""
    folder = rng.choice([*USES, "gpus", "gpus", "systems"])
    path = rng.choice(sorted((DATA / folder).glob("*.toml")))
    if folder == "architectures" or rng.random() < 0.2:
        text = damaged_text(rng, path.read_text())
    else:
        text = f'format = 1\ninherit = "{path.stem}"\n'
        for key, value in dict(rng.choice(_figures(path.stem)) for _ in few(rng)).items():
            changed = damaged_tree(rng, [msgspec.to_builtins(value)])
            text += "".join(f"{key} = {json.dumps(it)}\n" for it in changed)
    Path("own.toml").write_text(text)
    with compiled_saxpy():
        command([*shlex.split(USES[folder]), "own.toml"])


@functools.cache
def saxpy_report(gpu):
    kernel, x = drywarp.load(KERNELS / "saxpy.cu", gpu), np.ones(4096, np.float32)
    report = kernel.profile(4096, 2.0, x, x, grid=64, block=64, what_if="all", timeline=40)
    return json.loads(report.to_json())


def reports(rng):
    document = damaged_tree(rng, saxpy_report(rng.choice(("h100", "mi300x"))))
    Path("report.json").write_text(json.dumps(document))
    command(["show", "report.json", "--source", "--trace", "trace.json"])
    report = drywarp.Report.load("report.json")
    for view in (str, repr, template_context.context, script_data.for_scripts):
        view(report)
