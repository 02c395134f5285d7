"""Assembly as people type it."""

import pytest

import drywarp
from drywarp.isa.riscv import read_assembly

SLOW = ["mul a0, a1, a2", "add a3, a0, a0", "add t0, t1, t2", "add t3, t4, t5", "add t6, t5, t5"]


def cycles(text, method="none"):
    return drywarp.schedule(text, "simple-core", method).issue_cycles


@pytest.mark.parametrize(
    "typed",
    [
        "\r\n".join(SLOW) + "\r\n",
        "\ufeff" + "\n".join(SLOW),
        "\n\n".join(SLOW).upper(),
        " ; ".join(SLOW),
        "\n".join(f"\t{line.replace(', ', ',')}\t# why; add: /* " for line in SLOW),
        "\n".join(f"/* a\n b */ {line} // c" for line in SLOW),
        "\n".join(SLOW).replace("a0", "x10", 1),
        ".text\n.globl f\nf: " + "\n.loc 1 2 3\n".join(SLOW) + '\n.string "a;b # c"',
    ],
)
def test_layout_does_not_matter(typed):
    assert cycles(typed) == [1, 4, 4, 5, 5]
    result = drywarp.schedule(typed, "simple-core")
    assert result.cycles == 4 and sorted(result.text) == sorted(typed)
    assert cycles(result.text) == result.issue_cycles


def test_a_comment_moves_with_its_instruction():
    text = "".join(f"  {line}  # {n}\n" for n, line in enumerate(SLOW))
    moved = drywarp.schedule(text, "simple-core").text
    assert moved != text and sorted(moved.splitlines()) == sorted(text.splitlines())


def test_labels_and_jumps_split_blocks():
    text = "f: nop; beqz a0, 1f; nop; call g; nop\n1: nop\n.L2: ret\ng: tail f\n"
    blocks = read_assembly(text).blocks
    assert [(it.function, len(it.lines)) for it in blocks] == [
        *(("f", count) for count in (2, 3, 1, 1)),
        ("g", 1),
    ]


def test_what_the_assembler_skips_or_knows_as_a_number():
    text = "#define N 4\n.equ M, 2\nadd a0,a0,N\nor a0,a0,M\n.if 0\n?\n.else\nnop\n.endif\n.end\n?"
    assert len(cycles(text)) == 3
    assert cycles("jalr t0, 0(a1), %tlsdesc_call(.Lhi)") == [1]


def test_a_semihosting_call_stays_together():
    call = "slli x0,x0,0x1f; ebreak; srai x0,x0,7"
    assert call in drywarp.schedule(f"mul a0,a1,a2; add a3,a0,a0; {call}; li a4,1").text


def test_what_is_not_timed_is_noted():
    text = ".macro twice r\nadd \\r, \\r, \\r\n.endm\nnop\ntwice a0\ncall f\n.insn 0x13\n"
    notes = " ".join(drywarp.schedule(text, "rocket").notes)
    assert all(words in notes for words in ("Macros", "line 5", "call", ".insn"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("nop\n\nvadd.vv v0, v1, v2", "Line 3: 'vadd.vv' is not an instruction"),
        ("nop\nadd a0, a1", "Line 2: add takes `rd, rs, "),
        ("add a0, a1, f2", "add takes"),
        ("lw a0, 4(x32)", "lw takes"),
        ("beq a0, a1, .+8\nnop\nnop", "counts bytes"),
        (".macro m\nnop", "lacks the .endm"),
        ("la t0, L+8; jr t0; L: nop; nop; nop", "counts bytes"),
        ("auipc t0, 0; jr 16(t0); nop", "counts bytes"),
        ("#define T a3\nadd a4, a5, T", "run the preprocessor"),
        ("#define SLOT 8(sp)\nlw a4, SLOT", "run the preprocessor"),
        ("add a0, a1, x32", "neither a register"),
        ("nop\0", "NUL"),
        ("nop\n" * 200_001, "200,000 instructions"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_refused(text, words):
    with pytest.raises(drywarp.Error, match=words):
        drywarp.schedule(text, "simple-core")
