from pathlib import Path

import numpy as np
import pytest

FILL = "__global__ void {}(int* out, int v) {{ out[threadIdx.x] = v + {}; }}\n"
ONE, TWO = FILL.format("one", 100), FILL.format("two", 200)


@pytest.fixture
def out(drywarp):
    def run(source, words=""):
        Path("k.cu").write_bytes(source if isinstance(source, bytes) else source.encode())
        result = drywarp(f"run k.cu {words} --save out.npz")
        assert result.status == 0, result.err
        return np.load("out.npz")["out"].tolist()

    return run


def test_the_command_line_wins(out):
    source = "// drywarp: v=1 out=zeros:block.x --grid 1\n// drywarp: --block 2 --exact\n" + ONE
    assert out(source) == [101, 101]
    assert out(source, "v=-5 --block 3") == [95, 95, 95]


def test_bom_crlf_and_letter_case(out):
    source = "//DryWarp:  v=1\tout=zeros:1 --grid 1 --block 1 \n" + ONE
    assert out(source.replace("\n", "\r\n").encode("utf-8-sig")) == [101]


def test_what_is_not_a_comment_for_us(out):
    source = '// // drywarp: --nonsense\nconst char* help = "// drywarp: --nonsense";\n' + ONE
    assert out(source, "v=1 out=zeros:1 --grid 1 --block 1") == [101]


def test_a_comment_above_a_kernel_is_that_kernels(out):
    general = "// drywarp: out=zeros:1 --grid 1 --block 1 elsewhere=3\n\n"
    source = f"{general}// drywarp: v=1\n{ONE}// drywarp: v=2\n// More words.\n{TWO}"
    assert (out(source, "--kernel one"), out(source, "--kernel two")) == ([101], [202])


def test_a_comment_that_names_a_kernel_chooses_it(out):
    source = f"// drywarp: --kernel two v=2 out=zeros:1 --grid 1 --block 1\n\n{ONE}{TWO}"
    assert (out(source), out(source, "--kernel one")) == ([202], [102])


def test_comments_for_a_template_and_its_instances(out):
    source = (
        "// drywarp: --kernel fill<2> v=5\n\n"
        "// drywarp: v=1 out=zeros:1 --grid 1 --block 1\n"
        "template <int N>\n" + FILL.format("fill", "10 * N")
    )
    assert (out(source), out(source, "--kernel 'fill<3>'")) == ([25], [31])


def test_paths_start_from_the_source_and_macros_can_be_overridden(drywarp):
    Path("src/inc").mkdir(parents=True)
    Path("src/inc/base.h").write_text("#define BASE 1000\n")
    np.save("src/out.npy", np.array([0, 9], np.int32))
    Path("src/k.cu").write_text(
        "// drywarp: v=1 out=@out.npy -I inc -DMORE=10 --flag=--use_fast_math --grid 1 --block 1\n"
        '#include "base.h"\n' + FILL.format("k", "BASE + MORE")
    )
    assert "1011 9" in drywarp("run src/k.cu").out
    assert "1021 9" in drywarp("run src/k.cu -D MORE=20").out


@pytest.mark.parametrize(
    ("comment", "message"),
    [
        ("--gird 1", "--grid"),
        ("v='1", "closing quotation"),
        ("--json report.json", "only on the command line"),
        ("--flag=-include=other.h", "only on the command line"),
        ("--save out.npz", "--save"),
    ],
)
def test_a_bad_comment_is_reported_with_its_line(drywarp, comment, message):
    Path("k.cu").write_text(f"\n// drywarp: {comment}\n{ONE}")
    status, _, err = drywarp("run k.cu")
    assert status == 2
    assert "k.cu:2" in err
    assert message in err


@pytest.mark.parametrize(
    "comment",
    [
        "/* drywarp: v=9//2 out=zeros:1 --grid 1 --block 1 */",
        "/* drywarp: v=4 out=zeros:1\n            --grid 1  // one block\n   --block 1 */",
        "/**\n * Fills.\n * drywarp: v=4 out=zeros:1\n *   --grid 1 --block 1\n * Or so.\n */",
        "/* drywarp: v=4 out=zeros:1\n   drywarp: --grid 1 --block 1\n\n   some more words */",
        "// drywarp: v='9 // 2' out=zeros:1 --grid 1 --block 1  // it's small",
        "// drywarp: v=4 /* any value */ out=zeros:1 --grid 1 --block 1 # v=5",
        "/* // drywarp: v=5 */\n// drywarp: v=4 out=zeros:1 --grid 1 --block 1// v=6",
    ],
)
def test_block_comments_and_remarks(out, comment):
    assert out(f"{TWO}{comment}\n{ONE}") == [104]
