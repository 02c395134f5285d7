"""`drywarp check` on a kernel file: its status, its files, and what it suppresses."""

import json
from pathlib import Path

import pytest

SOURCE = """\
__global__ void reverse(const float* x, float* y) {
  __shared__ float s[64];
  s[threadIdx.x] = x[threadIdx.x];
  y[threadIdx.x] = s[63 - threadIdx.x];
}
__global__ void any_positive(const float* x, float* y) {
  if (x[threadIdx.x] > 0) y[0] = 1;
}
__global__ void ratio(const float* x, float* y) {
  float zero = x[threadIdx.x] - x[63 - threadIdx.x];
  float quotient = (zero * 3) / y[threadIdx.x];
  y[threadIdx.x] = quotient + 1;
}
__global__ void careful(const float* x, float* y) {
  float masked = threadIdx.x % 2 ? x[threadIdx.x] : -INFINITY;
  y[threadIdx.x] = expf(masked - 1) + sqrtf(x[threadIdx.x]) + y[threadIdx.x] / x[0];
}
__global__ void past_the_end(const float* x, float* y) { y[threadIdx.x + 1] = 0; }
"""


@pytest.fixture
def check(drywarp):
    Path("my bugs.cu").write_text("#include <cmath>\n" + SOURCE)
    launch = "check 'my bugs.cu' x=rand:64 y=zeros:64 --grid 1 --block 64 --kernel"
    return lambda words: drywarp(f"{launch} {words}")


def test_a_finding_shows_both_lines_and_fails(check):
    status, out, _ = check("reverse")
    assert status == 1
    for words in ("my bugs.cu:4", "my bugs.cu:5", "`s`", "__syncthreads()", "1 finding."):
        assert words in out


def test_a_fault_is_a_finding(check):
    status, out, _ = check("past_the_end --json -")
    (found,) = json.loads(out)["findings"]
    assert (status, found["kind"], found["line"]) == (1, "out-of-bounds", 19)


def test_a_fault_cannot_be_suppressed(check):
    Path("known.txt").write_text("out-of-bounds past_the_end")
    status, _, err = check("past_the_end --suppress known.txt")
    assert status == 1
    assert "A fault cannot be suppressed" in err


def test_writes_of_one_value_are_a_note(check):
    status, out, _ = check("any_positive --json -")
    report = json.loads(out)
    assert (status, report["findings"]) == (0, [])
    assert [it["kind"] for it in report["notes"]] == ["same-value-race"]


def test_the_first_nan_is_found_on_request(check):
    assert check("ratio").status == 0
    status, out, _ = check("ratio --nan --json -")
    assert status == 1
    assert [(it["kind"], it["line"]) for it in json.loads(out)["findings"]] == [("non-finite", 12)]
    assert check("careful --nan").status == 0


def test_sarif_has_the_rule_and_both_places(check):
    check("reverse --sarif out.sarif")
    log = json.loads(Path("out.sarif").read_text())
    ((result,),) = (run["results"] for run in log["runs"])
    rules = log["runs"][0]["tool"]["driver"]["rules"]
    assert (log["version"], result["level"]) == ("2.1.0", "error")
    assert result["ruleId"] in {it["id"] for it in rules}
    places = [it["physicalLocation"] for it in result["locations"] + result["relatedLocations"]]
    assert {it["region"]["startLine"] for it in places} == {4, 5}
    assert {it["artifactLocation"]["uri"] for it in places} == {"my%20bugs.cu"}


@pytest.mark.parametrize(
    "text",
    [
        "race my bugs.cu:5",
        "race my bugs.cu:4  # the other line",
        "\ufeff# Known\r\n\r\nRACE\tmy bugs.cu : 5\r\n",
        'race,"my bugs.cu":5,\n,,\n',
        "* *.cu",
        "race reverse",
    ],
)
def test_a_suppressed_finding_is_kept_apart(check, text):
    Path("known.txt").write_bytes(text.encode())
    status, out, _ = check("reverse --suppress known.txt --json -")
    report = json.loads(out)
    assert (status, len(report["suppressed"]), report["warnings"]) == (0, 1, [])


@pytest.mark.parametrize("text", ["race my bugs.cu:6", "leak *", "race bugs.cu"])
def test_an_entry_that_matches_nothing_is_named(check, text):
    Path("known.txt").write_text(text)
    status, out, err = check("reverse --suppress known.txt")
    assert status == 1
    assert "known.txt, line 1 suppresses nothing" in out + err


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"rase a.cu", "race"), (b"\nrace", "line 2"), ("race a".encode("utf-16"), "UTF-8")],
)
def test_a_bad_suppression_file_is_refused(check, data, words):
    Path("known.txt").write_bytes(data)
    status, _, err = check("reverse --suppress known.txt")
    assert status == 2
    assert words in err


@pytest.mark.parametrize("target", ["known.txt", "'my bugs.cu'"])
def test_no_input_is_overwritten(check, target):
    Path("known.txt").write_text("race reverse")
    assert check(f"reverse --suppress known.txt --sarif {target}").status == 2
    assert Path("known.txt").read_text() == "race reverse"
    assert Path("my bugs.cu").read_text().endswith(SOURCE)
