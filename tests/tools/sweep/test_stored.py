"""A store of each released format opens whole. Never regenerate these files."""

import shutil
from pathlib import Path

from drywarp.tools.sweep.store import opened


def test_a_store_of_format_1(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("format_1.jsonl"), tmp_path))
    with opened(path, fresh=False) as store:
        results = [entry.result for entry in store.by_key.values()]
    assert sorted((it.status, it.block) for it in results) == [("launch", None), ("ok", [64, 1, 1])]
