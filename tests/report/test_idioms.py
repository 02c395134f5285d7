"""Findings name the construct. The oracle for a gain is the profile of the mended kernel."""

from pathlib import Path

import numpy as np
import pytest
from support import line_of, load_text

import drywarp

SOURCE = Path(__file__).with_name("idioms.cu")


def profile(name, fix=False, flags=(), gpu="a100", grid=1728, block=256):
    kernel = drywarp.load(SOURCE, gpu, f"{name}<{str(fix).lower()}>", flags=flags)
    return kernel.profile(np.zeros(grid * block + 512, "f4"), 64, grid=grid, block=block)


@pytest.mark.parametrize(
    ("name", "kind", "words", "flags"),
    [
        ("rows", "division", "modulo by a run-time value", ()),
        ("wide_rows", "division", "64-bit division", ()),
        ("quotients", "precise-math", "--use_fast_math", ("--use_fast_math",)),
        ("roots", "subnormals", "-ftz=true", ("-ftz=true",)),
        ("lookup", "constant-divergence", "different addresses of constant memory", ()),
    ],
)
def test_the_construct_is_named_with_the_gain_of_mending_it(name, kind, words, flags):
    slow, fast = profile(name), profile(name, True, flags)
    top = slow.findings[0]
    assert (top.kind, top.line) == (kind, line_of(SOURCE.read_text(), f"// {name}"))
    assert words in top.message
    assert top.gain == pytest.approx(1 - fast.seconds / slow.seconds, rel=0.3)
    assert kind not in {it.kind for it in fast.findings}


def test_a_division_is_named_on_amd():
    source = """__global__ void k(unsigned* y, unsigned n) {
      unsigned i = blockIdx.x * 256 + threadIdx.x, sum = 0;
      for (unsigned k = 0; k < 32; k++)
        sum += i % (n + k);
      y[i] = sum;
    }"""
    report = load_text(source, "mi210").profile(np.zeros(1 << 20, "u4"), 9, grid=4096, block=256)
    assert (report.findings[0].kind, report.findings[0].line) == ("division", 4)


def test_more_registers_are_not_advised_at_the_limit():
    (spill,) = (it for it in profile("hoard", grid=216, block=128).findings if it.kind == "spill")
    assert "can have no more" in spill.message


def test_a_conflict_that_keeps_shared_memory_busy_is_named_though_hidden():
    assert "bank-conflict" in {
        it.kind for it in profile("pairwise", gpu="h100", grid=8192).findings
    }


def test_padding_is_given_for_the_true_rows():
    assert "Pad each row of 160 bytes by 16" in profile("fragments", grid=108).findings[0].fix


def test_serialised_products_are_put_to_the_call():
    slow, fast = (profile("products", it, gpu="h100", grid=132, block=128) for it in (False, True))
    (found,) = (it for it in slow.findings if it.kind == "serialised-wgmma")
    assert "printf" in found.message
    assert "serialised-wgmma" not in {it.kind for it in fast.findings}
