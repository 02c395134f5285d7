"""A race is reported with both of its lines, even where the answer comes out right."""

import numpy as np
import pytest
from isa.tensor.launching import FOLDER, execute, kernel, races
from support import line_of

TEXT = (FOLDER / "races.cu").read_text()
WORDS = {
    "missing_barrier": "Put a barrier",
    "overwritten": "Put a barrier",
    "counter": "the atomic",
    "fresh_barrier": "initialisation",
    "wrong_group": "has landed",
    "early_read": "has landed",
    "early_reuse": "still reading",
}


@pytest.mark.parametrize("name", WORDS)
def test_both_lines_are_named(name):
    racing, data = kernel("races", name), np.arange(64, dtype=np.int32)
    execute(racing, data, data.copy(), True, grid=1, block=64)
    (race,) = races(racing.profile(data, data.copy(), False, grid=1, block=64))
    assert WORDS[name] in race.message
    for side in ("first", "second"):
        assert f"races.cu:{line_of(TEXT, f'// {name} {side}')}" in race.message
    with pytest.warns(UserWarning, match=WORDS[name]):
        racing.run(data, data.copy(), False, grid=1, block=64)


def test_a_tile_that_a_product_is_still_reading():
    out = np.zeros(512, np.float32)
    execute(kernel("races", "tile_in_use<true>"), out, grid=1, block=128)
    (race,) = races(kernel("races", "tile_in_use<false>").profile(out, grid=1, block=128))
    assert "warpgroup product" in race.message


def test_a_sampled_profile_finds_it_too():
    data = np.arange(64, dtype=np.int32)
    report = kernel("races", "missing_barrier").profile(data, data, False, grid=10**6, block=64)
    assert report.method["timing"] == "extrapolated"
    assert len(races(report)) == 1
