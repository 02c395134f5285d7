import os
from pathlib import Path

# Tests keep out of the user's cache, and share their own between runs and workers.
os.environ.setdefault("DRYWARP_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "test-cache"))

pytest_plugins = ["exercising"]
