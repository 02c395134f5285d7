"""`drywarp check -- PROGRAM` on broken programs and their mended twins."""

import json

import pytest
from check.twins import marked_lines
from frontends.program.programs import FOLDER, built, cases, drywarp

EXPECTED = {
    "two_streams": ("race", "cudaStreamWaitEvent"),
    "overlapping_halves": ("race", "byte 8,188 of allocation 1"),
    "copy_passes_kernel": ("race", "the read by cudaMemcpy"),
    "parallel_nodes": ("race", "the write by fill"),
    "host_reads_early": ("race", "The host reads byte 8,192"),
    "host_reuses_buffer": ("race", "The host writes byte 28"),
    "callback_in_other_stream": ("race", "The host reads byte 0"),
    "free_in_other_stream": ("race", "cudaFreeAsync"),
    "leak": ("leak", "49,152 bytes"),
    "double_free": ("double-free", "a second time"),
    "kernel_after_free": ("use-after-free", "allocation 1"),
    "copy_after_free": ("use-after-free", "allocation 1"),
    "copy_too_long": ("out-of-bounds", "4 bytes past"),
    "never_written": ("uninitialised", "global memory"),
    "result_half_written": ("uninitialised", "8,192 uninitialised bytes"),
    "stack_limit": ("stack-overflow", "cudaLimitStackSize"),
}


def checked(tmp_path, *arguments):
    path = tmp_path / "check.json"
    done = drywarp("check", "--json", path, "--", built("twins", "-g"), *arguments)
    assert "Traceback" not in done.stderr
    return done, json.loads(path.read_text())["findings"]


@pytest.mark.parametrize("case", cases("twins"))
def test_twins(tmp_path, case):
    done, findings = checked(tmp_path, case, "fix")
    assert (done.returncode, findings) == (0, [])
    assert done.stdout.startswith("passed\n")

    done, findings = checked(tmp_path, case)
    kind, words = EXPECTED[case]
    assert done.returncode == 1
    assert [it["kind"] for it in findings] == [kind]
    assert words in findings[0]["message"]
    assert marked_lines(FOLDER / "twins.cu", case) <= {it["line"] for it in findings[0]["places"]}


def test_a_failing_program_keeps_its_status():
    assert drywarp("check", "--", "sh", "-c", "exit 7").returncode == 7


def test_run_says_in_one_line_what_it_checked():
    done = drywarp("run", "--", built("twins", "-g"), "two_streams", "fix")
    assert done.stderr.count("\n") == 1
    assert "drywarp check" in done.stderr
