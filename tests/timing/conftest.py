import pytest


@pytest.fixture
def always_sampled(monkeypatch):
    """Launches that are small enough for a test would otherwise be timed whole."""
    monkeypatch.setattr("drywarp.timing.profile.WHOLE_IF_IRREGULAR", 0.3)


@pytest.fixture
def brief_census(monkeypatch):
    """And all their blocks would be executed."""
    monkeypatch.setattr("drywarp.timing.sampling.launch_work._CHEAP_STEPS", 0)
    monkeypatch.setattr("drywarp.timing.sampling.launch_work._ALL_BLOCKS_STEPS", 1_000_000)
    monkeypatch.setattr("drywarp.timing.sampling.launch_work._SAMPLE_STEPS", 400_000)
