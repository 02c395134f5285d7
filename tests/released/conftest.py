import contextlib
import shutil

import pytest
from released.surface import RELEASE


@pytest.fixture(scope="session")
def copied_release(tmp_path_factory):
    """One copy for all tests, since the compiler's results are cached by path."""
    return shutil.copytree(RELEASE, tmp_path_factory.mktemp("released") / "files")


@pytest.fixture(autouse=True)
def in_copied_release(copied_release):
    with contextlib.chdir(copied_release):
        yield
