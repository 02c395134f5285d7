"""Machine files that the release accepted load, keep what they state, and can be used.

If one is said to lack a figure, that figure needs a default. Do not add it to the file.
"""

import re
import tomllib
from pathlib import Path

import pytest
from released.surface import RELEASE, json_of, read_json

BASES = read_json(RELEASE / "interface.json")["bases"]
FILES = sorted(path.stem for path in (RELEASE / "machines").iterdir())
NVIDIA = ["alone-nvidia", "inherits-gpu", "inherits-file", "inherits-sm_90"]
AMD = ["alone-amd", "inherits-gfx942"]


def dotted(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        elif size := re.fullmatch(r"(\d+) ?([KMG])(iB)?", str(value)):
            yield prefix + key, int(size[1]) << {"K": 10, "M": 20, "G": 30}[size[2]]
        else:
            yield prefix + key, value


@pytest.mark.parametrize("name", FILES)
def test_a_file_keeps_each_figure_that_it_states(name):
    sheet = tomllib.loads(Path(f"machines/{name}.toml").read_text())
    found = json_of(f"machines machines/{name}.toml")
    assert found["title"] == sheet.get("title", name)
    assert found["figures"].keys().isdisjoint(sheet.get("drop", []))
    for group in [sheet, *sheet.get("figures", [])]:
        words = ("format", "title", "inherit", "drop", "figures", "grade", "source", "known_for")
        for path, value in dotted({key: it for key, it in group.items() if key not in words}):
            figure = found["figures"][path]
            assert (figure["value"], figure["grade"]) == (value, group.get("grade", "assumed")), (
                path
            )
            assert group.get("source", "") in figure["source"]


@pytest.mark.parametrize("name", NVIDIA + AMD)
def test_a_gpu_profiles(name):
    """Figures that were added since must have defaults that give a plausible time."""
    if name in AMD:
        pytest.importorskip("ziglang")
    found = json_of(f"profile inputs/gather.cu --gpu machines/{name}.toml --what-if all")
    stored = read_json(f"reports/{'amd' if name in AMD else 'nvidia'}.json")
    assert 0.5 < found["seconds"] / stored["seconds"] < 2


def test_a_gpu_that_inherits_nothing_profiles_copies_clusters_and_tensor_cores():
    found = json_of("profile inputs/tensor.cu --gpu machines/alone-nvidia.toml")
    assert 0.5 < found["seconds"] / read_json("reports/tensor.json")["seconds"] < 2


@pytest.mark.parametrize("base", BASES)
def test_an_heir_needs_no_figure_that_it_did_not_need_then(base, tmp_path):
    like = {"sm_": "sm_90", "gfx": "gfx942", "ncc": "nccl"}[base[:3]]
    text = Path(f"machines/inherits-{like}.toml").read_text()
    (path := tmp_path / "heir.toml").write_text(re.sub("inherit = .*", f'inherit = "{base}"', text))
    assert json_of(f"machines {path}")["figures"]


@pytest.mark.parametrize("name", ["hypothesis", "alone-multiprocessor", "alone-nvidia"])
def test_a_multiprocessor_is_probed(name):
    assert json_of(f"probe --probe fp64+fp32 --gpu machines/{name}.toml")["probes"]
    assert (
        json_of(f"occupancy --gpu machines/{name}.toml --threads 256 --registers 64")["blocks"] == 4
    )


@pytest.mark.parametrize(("name", "cycles"), [("alone-core", 7), ("inherits-core", 6)])
def test_a_core_schedules(name, cycles):
    found = json_of(f"schedule inputs/block.s --machine machines/{name}.toml")
    assert found["written_cycles"] == cycles


@pytest.mark.parametrize("name", ["alone-system", "inherits-system", "inherits-nccl"])
def test_a_system_predicts_a_collective(name):
    (found,) = json_of(f"collective all-reduce 64M --system machines/{name}.toml")["results"]
    assert 1e-4 < found["seconds"] < 1e-2
