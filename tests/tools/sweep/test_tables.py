"""Measured tables, their scores, and the tables that a sweep writes."""

import csv
import gzip
import io
import json
import re

import numpy as np
import pytest

from drywarp.errors import Error
from drywarp.tools.sweep.agreement import score_agreement, spearman
from drywarp.tools.sweep.measured_times import MeasuredTimes
from drywarp.tools.sweep.result import Row, Sweep
from drywarp.tools.sweep.space import Space

SPACE = Space({"tile_x": [8, 16], "kind": ["half", "float"]}, [], {"n": 64, "gpu": "h100"})
TIMES = {(8, "half"): 1.5e-3, (16, "float"): 0.25e-3}


def read(tmp_path, text, name="times.csv"):
    data = text.encode()
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    return MeasuredTimes(path, SPACE).seconds


@pytest.mark.parametrize(
    "text",
    [
        "tile_x,kind,time_ms,stdev_ms\n8,half,1.5,9\n16,float,0.25,9\n16,half,,\n",
        "\ufeffMy times\r\n\r\nKind;Tile X;Time (µs)\r\nhalf;8,0;1500,0\r\n;;\r\nfloat;16;250\r\n",
        'seconds\ttile_x\tkind\n1.5e-3\t8\t"half"\n.00025\t16\tfloat\n1\t32\thalf\n',
        "n,tile_x,kind,ms\n64,8,half,1.5\n32,8,half,7\n64,16,float,0.25\n64,8,float,failed\n",
        "gpu,tile_x,kind,ms\nH100,8,HALF,1.5\na100,8,half,7\nh100,16,Float,0.25\n",
        "gpu,tile_x,kind,ms\nmine,8,half,1.5\nmine,16,float,0.25\n",
        "tile_x,kind,time_ms,measured_ms\n8,half,9,1.5\n16,float,9,0.25\n",
        'tile_x,kind,"time\n(us)",note\n8,half,"1,500.0","two\nlines"\n16,float,250,\n',
        "tile_x;kind;ns\n8;half;1.500.000,0\n16;float;250 000\n",
    ],
)
def test_forms_of_one_table(tmp_path, text):
    assert read(tmp_path, text) == pytest.approx(TIMES)


def test_a_parameter_with_a_thousands_separator(tmp_path):
    (path := tmp_path / "times.csv").write_text('size,ms\n512,1\n"1,024","1,250.5"\n')
    space = Space({"size": [512, 1024]}, [], {})
    assert MeasuredTimes(path, space).seconds == pytest.approx({(512,): 1e-3, (1024,): 1.2505})


def test_a_word_that_is_not_swept_is_named(tmp_path):
    with pytest.warns(UserWarning, match=r":3: kind is 'float\.'"):
        assert len(read(tmp_path, "tile_x,kind,ms\n8,half,1.5\n8,float.,1\n")) == 1


def test_a_time_with_no_unit_is_in_milliseconds_and_says_so(tmp_path):
    with pytest.warns(UserWarning, match="milliseconds"):
        assert read(tmp_path, "tile_x,kind,time\n8,half,1.5\n") == {(8, "half"): 1.5e-3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tile_x,time_ms\n8,1\n", "no column for kind"),
        ("tile_x,kind,gflops\n8,half,1\n", "no column for a time"),
        ("tile_x,kind,time_ms,time_us\n8,half,1,1\n", "only one of the columns"),
        ("tile_x,kind,time_ms\n8,half,1,5\n", "more cells"),
        ('tile_x,kind,time_ms\n8,half,"1,500"\n', "thousands or decimals"),
        ("tile_x,kind,time_ms\n8,half,1\n8,half,2\n", r":2 and .*:3 give one variant two times"),
        ('tile_x,kind,time_ms\n8,half,"1,25.5"\n', "above 0"),
        ("tile_x,kind,time_ms\n8,half,-1\n", "above 0"),
        ("tile_x,kind,time_ms\n9,half,1\n", "no time for any variant"),
    ],
)
def test_tables_that_are_refused(tmp_path, text, message):
    with pytest.raises(Error, match=message):
        read(tmp_path, text)


def test_t4_as_ktt_writes_it(tmp_path):
    def result(tile, kind, value, invalidity="correct"):
        return {
            "configuration": {"tile_x": tile, "kind": kind},
            "invalidity": invalidity,
            "measurements": [{"name": "time", "value": value, "unit": ""}],
        }

    results = [result(8, "half", 1500), result(16, "float", 250), result(8, "float", 1, "runtime")]
    text = json.dumps({"metadata": {"timeunit": "microseconds"}, "results": results})
    assert read(tmp_path, text, "times.json.gz") == pytest.approx(TIMES)


def row(index, seconds, measured=None, **more):
    fields = {"status": "ok" if seconds else "compile", "configuration": {"a": index}} | more
    return Row(
        index=index, rank=index, same_as=None, seconds=seconds, measured_seconds=measured, **fields
    )


def test_spearman_by_the_textbook():
    a, b = np.random.default_rng(1).random((2, 30))
    gaps = a.argsort().argsort() - b.argsort().argsort()
    assert spearman(a, b) == pytest.approx(1 - 6 * (gaps**2).sum() / (30 * (30**2 - 1)))
    assert spearman(np.array([1, 1, 2]), np.array([1, 2, 3])) == pytest.approx(3**0.5 / 2)
    assert spearman(np.ones(3), np.arange(3)) is None


def test_the_top_ten_are_judged_against_all_that_was_measured():
    measured = [30, 24, *[40] * 8, 21]
    rows = [row(i, 20.0 + i, time) for i, time in enumerate(measured)] + [row(11, None, 20)]
    found = score_agreement(rows, 0)
    assert (found.variants, found.unpredicted) == (11, 1)
    assert (found.best_loss, found.top_ten_loss) == pytest.approx((0.5, 0.2))
    assert found.median_error == pytest.approx(20 / 30 - 1)


def sweep_of(*rows):
    return Sweep(source="k.cu", rows=list(rows), simulated=0, resumed=0)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-A1", "@A1", "\t=1", "\r=1", "a;=1", 'a,"=1', "a\n=1"]
)
def test_no_cell_starts_a_formula(text, separator):
    written = sweep_of(row(0, None, message=text, configuration={text: text, "b": -1})).to_csv()
    cells = [it for line in csv.reader(io.StringIO(written), delimiter=separator) for it in line]
    assert [it for it in cells if re.match(r"\s*[-=+@]", it)] == ["-1"] * (separator == ",")


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_what_a_sweep_writes_reads_back(tmp_path, name):
    rows = [
        row(index, TIMES.get(key), configuration=dict(zip(SPACE.axes, key, strict=True)))
        for index, key in enumerate([*TIMES, (8, "float")])
    ]
    text = sweep_of(*rows).to_csv() if name == "a.csv" else sweep_of(*rows).to_t4()
    assert read(tmp_path, text, name) == pytest.approx(TIMES)
