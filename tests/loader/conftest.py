import subprocess

import pytest

from drywarp.loader.cuda import toolkit


@pytest.fixture
def write(tmp_path):
    """Save a file under the test's folder, and give its path."""

    def save(name, contents):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return path

    return save


@pytest.fixture(scope="session")
def tool():
    """Run one of NVIDIA's tools directly, and give all that it printed."""

    def run(name, *arguments):
        command = [toolkit.find(f"bin/{name}"), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run
