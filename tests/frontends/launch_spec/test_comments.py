"""Reading `drywarp:` comments. tests/cli/test_comments.py has their effect on a command."""

from support import KERNELS

from drywarp.frontends.launch_spec.comments import read_comments

SAXPY = (KERNELS / "saxpy.cu").read_text()


def test_a_remark_in_python(tmp_path):
    source = tmp_path / "k.py"
    source.write_text("glob('*/*')\n# drywarp: n=8 --grid n//3  # it's 2\n@jit\ndef k(n):\n  ...\n")
    (comment,) = read_comments(source, lambda words: {"words": words}).comments
    assert (comment.options["words"], comment.kernel) == (["n=8", "--grid", "n//3"], "k")


def test_comments_are_read_in_hip_and_among_many_kernels(tmp_path):
    path = tmp_path / "k.hip"
    path.write_text("__global__ x " * 40_000 + "\n// drywarp: n=4\n" + SAXPY.partition("\n")[2])
    (comment,) = read_comments(path, lambda words: {"words": words}).comments
    assert comment.options == {"words": ["n=4"]}
