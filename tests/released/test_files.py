"""Reports and sweeps that the release wrote open, whole."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from released.surface import json_of, keys, leaves, output, read_json

import drywarp

REPORTS = [f"reports/{name}.json" for name in ("nvidia", "amd", "tensor", "replay")]
BESIDE_A_REPLAY = ("index", "launches", "measured", "agreement")  # which no `Report` holds
SWEEP = "sweep inputs/gather.cu -j 1 --block 64 --block 128 --block 2048"


@pytest.mark.parametrize("path", REPORTS)
def test_a_report_survives_loading_and_saving(path, tmp_path):
    stored = {key: it for key, it in read_json(path).items() if key not in BESIDE_A_REPLAY}
    drywarp.Report.load(path).save(tmp_path / "again.json")
    saved = leaves(read_json(tmp_path / "again.json"))
    assert {key: saved.get(key, "lost") for key in leaves(stored)} == leaves(stored)


@pytest.mark.parametrize("path", REPORTS)
def test_a_report_is_shown(path):
    stored, screen = read_json(path), output(f"show {path} --source")
    assert f"{stored['cycles']:,} cycles" in screen
    assert stored["findings"][0]["kind"] in screen
    assert stored["summary"]["kernel"] in str(drywarp.Report.load(path))


@pytest.mark.parametrize("path", REPORTS)
def test_a_report_becomes_a_page(path, tmp_path):
    pytest.importorskip("plotly")
    output(f"show {path} --html {tmp_path}/page.html")
    assert read_json(path)["summary"]["gpu"] in (tmp_path / "page.html").read_text()


def test_a_stored_timeline_becomes_a_trace(tmp_path):
    output(f"show reports/nvidia.json --trace {tmp_path}/trace.json")
    assert "LDG" in (tmp_path / "trace.json").read_text()


@pytest.mark.parametrize("path", REPORTS)
def test_a_report_is_compared_with_itself_and_with_todays(path):
    assert drywarp.diff(path, path).verdict == "same"
    line = f"diff {path} inputs/gather.cu --gpu h100"
    assert json_of(line)["seconds"]["before"] == read_json(path)["seconds"]
    assert output(line)


def test_a_report_is_a_baseline_on_its_own_gpu():
    found = json_of("diff reports/nvidia.json inputs/gather.cu --fail-if 'time>100%'")
    assert found["after"]["gpu"] == found["before"]["gpu"]


def test_a_report_is_a_kernel_of_a_step():
    report, step = drywarp.Report.load("reports/nvidia.json"), drywarp.Step("hgx-h100-8")
    step.kernel(report)
    assert step.predict().operations[0].alone == pytest.approx(report.seconds)


def entries(store):
    return [json.loads(line) for line in Path(store).read_text().splitlines()[1:]]


@pytest.fixture(scope="module")
def swept(copied_release, tmp_path_factory):
    """The released store, after today's code has swept the same space with it."""
    store = shutil.copy(copied_release / "sweep/store.jsonl", tmp_path_factory.mktemp("store"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(copied_release)
        return Path(store), json_of(f"{SWEEP} --store {store}")


def test_a_store_keeps_its_rows_and_is_resumed(swept):
    store, first = swept
    assert store.read_bytes().startswith(Path("sweep/store.jsonl").read_bytes())
    assert first["resumed"] == 0  # another drywarp's predictions are not reused
    again = json_of(f"{SWEEP} --store {store}")
    assert (again["resumed"], again["simulated"], again["rows"]) == (3, 0, first["rows"])


def test_a_stores_rows_are_read_whole(swept, tmp_path):
    """A row that cannot be read is skipped in silence, so these are put under today's keys."""
    old, store = entries("sweep/store.jsonl"), tmp_path / "store.jsonl"
    todays = {str(it["result"]["block"]): it["key"] for it in entries(swept[0])[len(old) :]}
    text = Path("sweep/store.jsonl").read_text()
    for entry in old:
        text = text.replace(entry["key"], todays[str(entry["result"]["block"])])
    store.write_text(text)
    found = json_of(f"{SWEEP} --store {store}")
    assert found["resumed"] == 3
    assert leaves(read_json("sweep/rows.json")["rows"]).items() <= leaves(found["rows"]).items()


@pytest.mark.parametrize("table", ["rows.csv", "rows.t4.json"])
def test_a_sweeps_results_are_read_as_a_measured_table(swept, table):
    found = json_of(f"{SWEEP} --store {swept[0]} --measured sweep/{table}")
    stored = {row["index"]: row["seconds"] for row in read_json("sweep/rows.json")["rows"]}
    assert {row["index"]: row["measured_seconds"] for row in found["rows"]} == pytest.approx(stored)


def test_todays_tables_have_the_released_columns_and_keys(swept, tmp_path):
    def columns(path):
        return set(next(csv.reader(Path(path).read_text().splitlines())))

    output(f"{SWEEP} --store {swept[0]} --csv {tmp_path}/rows.csv --t4 {tmp_path}/rows.json")
    assert columns("sweep/rows.csv") <= columns(tmp_path / "rows.csv")
    assert (
        keys(read_json("sweep/rows.t4.json")).keys()
        <= keys(read_json(tmp_path / "rows.json")).keys()
    )
