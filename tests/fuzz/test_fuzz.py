"""The first cases of each target. docs/internals/testing.md has the long run."""

import pytest
from fuzz.campaign import TARGETS, is_accepted

CASES = {"riscv": 200, "sass": 40, "nsight": 6, "measurements": 6, "tensor_maps": 6}


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_gives_a_result_or_a_message(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcomes = {is_accepted(target, number) for number in range(CASES.get(target, 12))}
    assert outcomes == {True, False}, "the damage is too slight or too severe to test anything"
