import pytest


@pytest.fixture
def always_sampled(monkeypatch):
    """Launches that are small enough for a test would otherwise be timed whole."""
    monkeypatch.setattr("drywarp.timing.profile._MAX_COST", 0.3)


@pytest.fixture
def few_blocks_executed(monkeypatch):
    """Launches that are small enough for a test would otherwise have every block executed."""
    monkeypatch.setattr("drywarp.timing.sampling.launch_work._CHEAP_STEPS", 0)
    monkeypatch.setattr("drywarp.timing.sampling.launch_work._ALL_BLOCKS_STEPS", 1_000_000)
    monkeypatch.setattr("drywarp.timing.sampling.launch_work._SAMPLE_STEPS", 400_000)
