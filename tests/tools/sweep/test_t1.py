import json
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from drywarp.errors import Error
from drywarp.frontends.launch_spec.request import Request
from drywarp.tools.sweep.space import Space
from drywarp.tools.sweep.t1 import T1Problem

SCALE = Path(__file__).with_name("scale.cu")
VECTOR = {"Type": "float", "MemoryType": "Vector", "Size": 4096}


def write(tmp_path, **kernel):
    document = {
        "ConfigurationSpace": {
            "TuningParameters": [
                {"Name": "threads", "Type": "int", "Values": "[64 * i for i in range(1, 3)]"},
                {"Name": "EACH", "Type": "uint", "Values": "[1, 2]"},
            ],
            "Conditions": [{"Expression": "threads * EACH == 128", "Parameters": ["threads"]}],
        },
        "KernelSpecification": {
            "Language": "CUDA",
            "KernelName": "scale",
            "KernelFile": str(SCALE),
            "GlobalSize": {"X": "4096 // (threads * EACH)"},
            "LocalSize": {"X": "threads"},
            "Arguments": [
                {"Type": "int32", "MemoryType": "Scalar", "FillValue": 4096},
                VECTOR | {"FillType": "Random", "FillValue": 20},
                VECTOR | {"FillType": "Constant", "FillValue": 0.0},
            ],
        }
        | kernel,
    }
    (path := tmp_path / "space.json").write_text(json.dumps(document))
    return path


def test_a_file_is_swept_and_written_as_t4(sweep, tmp_path):
    path = write(tmp_path, GlobalSize={"X": "32"}, LocalSize={"X": "128 // EACH"})
    document = json.loads(path.read_text())
    document["ConfigurationSpace"] = {
        "TuningParameters": [{"Name": "EACH", "Type": "int", "Values": "[2, 3, 1]"}],
        "Conditions": [{"Expression": "128 % EACH == 0", "Parameters": ["EACH"]}],
    }
    path.write_text(json.dumps(document))
    status, out, _ = sweep(path, "--t4 t4.json --json -")
    rows = sorted(json.loads(out)["rows"], key=lambda row: row["index"])
    assert status == 0
    assert [(row["grid"][0], row["block"][0]) for row in rows] == [(32, 64), (32, 128)]
    results = json.loads(Path("t4.json").read_text())["results"]
    assert [it["configuration"] for it in results] == [row["configuration"] for row in rows]
    assert results[0]["times"]["runtimes"] == [pytest.approx(1000 * rows[0]["seconds"])]
    assert {it["invalidity"] for it in results} == {"correct"}


@pytest.mark.parametrize(
    ("keys", "grid"),
    [
        ({"GlobalSizeType": "OpenCL", "GlobalSize": {"X": "1000", "Y": 3}}, "16,3,1"),
        ({"ProblemSize": [1000, 7]}, "16,7,1"),
        ({"ProblemSize": [1000], "GridDivX": ["threads", "EACH"]}, "8,1,1"),
    ],
)
def test_grids_as_each_tuner_has_them(tmp_path, keys, grid):
    options, macros = T1Problem(write(tmp_path, **keys)).launch({"threads": 64, "EACH": 2})
    assert options == {"grid": grid, "block": "64,1,1"}
    assert macros.get("block_size_x") == ("64" if "ProblemSize" in keys else None)


def test_arguments(tmp_path):
    np.arange(5, 9, dtype=np.int16).tofile(tmp_path / "data.bin")
    arguments = [
        VECTOR | {"FillType": "Random", "FillValue": 20},
        VECTOR | {"FillType": "Generator", "DataSource": "i * i % 5", "Size": 4},
        VECTOR | {"FillType": "BinaryRaw", "DataSource": "data.bin", "Size": 4, "Type": "int16"},
        VECTOR | {"Name": "taps", "MemType": "Constant", "FillValue": 2, "Size": "max(EACH) + 1"},
        {"Type": "double2", "MemoryType": "Local", "Size": 10},
    ]
    t1 = T1Problem(write(tmp_path, Arguments=arguments))
    request = t1.apply(Request(SCALE, []))
    random, generated, read = (word.make() for word in request.comment_words[:3])
    assert 0 <= random.min() < 1 and 19 < random.max() < 20
    assert (generated.tolist(), read.tolist()) == ([0, 1, 4, 4], [5, 6, 7, 8])
    assert [word.text for word in request.symbols] == ["taps=full:3:2:float32"]
    assert t1.launch({"threads": 64, "EACH": 2})[0]["shared"] == "160"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"LocalSize": {"X": "open('x')"}}, "Cannot read"),
        ({"LocalSize": {"X": "64", "y": "2"}}, "no key 'y'"),
        ({"LocalSize": None}, "not a T1 file"),
        ({"Language": "OpenCL"}, "--space"),
        ({"KernelFile": "absent.cu"}, "not there"),
        ({"CompilerOptions": ["-Xcompiler=-B."]}, "--flag=-Xcompiler"),
        ({"Arguments": [VECTOR | {"Size": "-1"}]}, "should be a size"),
    ],
)
def test_files_that_are_refused(sweep, tmp_path, jobs, keys, message):
    status, _, errors = sweep(write(tmp_path, **keys))
    assert (status, jobs) == (2, [])
    assert message in errors


def test_a_key_given_twice_is_refused(tmp_path):
    path = write(tmp_path)
    path.write_text(path.read_text().replace('"Language"', '"KernelName": "other", "Language"'))
    with pytest.raises(Error, match="two values"):
        T1Problem(path)


def test_the_example_has_the_variants_that_the_docs_count():
    t1 = T1Problem(ROOT / "examples" / "tuning" / "blur.json")
    assert len(Space(t1.axes, t1.constraints, {}).all()) == 18
    assert t1.source.is_file()
