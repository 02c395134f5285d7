import pytest


@pytest.fixture
def variant(tmp_path):
    """A machine file that differs from a shipped GPU in some lines."""

    def write(lines, parent="v100", name="variant"):
        path = tmp_path / f"{name}.toml"
        path.write_text(f'format = 1\ninherit = "{parent}"\n{lines}\n')
        return path

    return write
