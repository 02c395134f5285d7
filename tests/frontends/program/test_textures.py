"""Arrays, textures and surfaces, as a whole program uses them."""

import pytest
from frontends.program.programs import built, cases, drywarp, profiled

FAILURES = {
    "fails_out_of_range": "A surface access is out of range",
    "fails_destroyed": "no texture or surface object",
    "fails_srgb": "sRGB",
    "fails_compressed": "cudaChannelFormatKindUnsignedBlockCompressed1",
}


@pytest.fixture(scope="module")
def program():
    return built("textures", "--extended-lambda", "-std=c++17")


@pytest.mark.parametrize("case", [it for it in cases("textures") if it not in (*FAILURES, "timed")])
def test_documented_behaviour(program, case):
    done = drywarp("run", "--", program, case)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_named(program, case):
    done = drywarp("run", "--", program, case)
    assert done.returncode and FAILURES[case] in " ".join(done.stderr.split())


def test_a_launch_is_timed_again_when_its_texture_object_changes(program, tmp_path):
    done, report = profiled(tmp_path, program, "timed")
    assert done.returncode == 0, done.stderr
    point, linear = report["launches"]
    assert point["report"] != linear["report"]
    assert "Their tiling" in str(report["reports"][0])
