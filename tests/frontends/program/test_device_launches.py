"""Function pointers that kernels share, and launches from the device."""

import pytest
from frontends.program.programs import built, cases, drywarp, profiled


def launcher():
    return built("device_launches", "-rdc=true")


@pytest.mark.parametrize("flags", [(), ("-rdc=true",)], ids=["whole", "relocatable"])
@pytest.mark.parametrize("case", cases("function_pointers"))
def test_a_function_pointer_is_valid_in_every_kernel(case, flags):
    done = drywarp("run", "--", built("function_pointers", *flags), case)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


@pytest.mark.parametrize("case", sorted({*cases("device_launches")} - {"streams", "fault"}))
def test_the_device_runtime(case):
    done = drywarp("run", "--", launcher(), case)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


def test_children_are_timed_by_their_streams(tmp_path):
    done, report = profiled(tmp_path, launcher(), "streams")
    assert done.returncode == 0, done.stderr
    parent, *others = report["launches"]
    assert [it["block"][0] for it in others] == [1, 2, 3, 4, 5]
    first, forgotten, waiting, tail, from_host = others

    def end(launch):
        return launch["start"] + launch["seconds"]

    assert end(parent) <= first["start"] <= forgotten["start"] < end(first)
    assert end(first) <= waiting["start"]
    assert end(waiting) <= tail["start"]
    assert end(tail) <= from_host["start"]
    assert first["seconds"] > 50e-6
    assert first["report"] is not None


def test_a_fault_names_the_child_and_stops_the_rest(tmp_path):
    done, report = profiled(tmp_path, launcher(), "fault")
    assert done.returncode == 1
    assert "passed" in done.stdout
    assert "In launch 2, of note" in done.stderr
    assert [it["kernel"] for it in report["launches"]] == ["doom", "note"]
