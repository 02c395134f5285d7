"""Repeated work is skipped with exact results, and `--values needed` tells what it left out."""

import random

import numpy as np
import pytest
from frontends.program.programs import built, drywarp, profiled

from drywarp.counts import Outcome
from drywarp.device.device import Device
from drywarp.frontends.program.gpu.memory import Block, ProcessMemory
from drywarp.frontends.program.gpu.values.repeats import Executed, Repeats
from drywarp.frontends.program.gpu.values.spans import Spans
from drywarp.machine import find_machine

COLD = ("--cache", "cold", "--what-if", "none")
NEEDED = ("--values", "needed", "--what-if", "none")


@pytest.mark.parametrize("values", ["all", "needed"])
def test_random_steps_agree_with_the_host(values):
    done = drywarp("run", "--values", values, "--", built("values"), "random_steps")
    assert (done.returncode, done.stdout) == (0, "passed\n")
    assert [it.split(":")[0] for it in done.stderr.splitlines()] == ["note"]


@pytest.mark.parametrize(("is_in_place", "resets", "runs"), [(0, 0, 1), (1, 1, 2), (1, 0, 20)])
def test_only_work_on_new_data_is_executed(is_in_place, resets, runs):
    device = Device(find_machine("t4"))
    memory, executed = ProcessMemory(device, None), []
    x, y = (device.memory.allocate(name, 4096) for name in "xy")
    memory.blocks = {it.address: Block(it, "device") for it in (x, y)}
    repeats, source = Repeats(device.memory, memory), y if is_in_place else x

    def execute():
        y.data[:] = source.data + 1
        executed.append(True)
        return Executed(Outcome("", (), 10**6, is_pure=True), [source.address], [y.address])

    for number in range(1, 21):
        if resets:
            memory.view(y.address, 4096)[:] = 0
        repeats.run("key", execute)
        assert (y.data == (number if is_in_place and not resets else 1)).all()
    assert len(executed) == runs


def test_layers_share_a_timing_but_a_pointer_that_bounds_a_loop_does_not(tmp_path):
    _, report = profiled(tmp_path, built("values"), "one_pool", options=("--what-if", "none"))
    *layers, short, long = report["launches"]
    assert len({it["report"] for it in layers[1:]}) == 1
    assert long["seconds"] > 3 * short["seconds"]


def test_another_seed_shares_a_timing_unless_it_is_also_a_bound_or_an_address(tmp_path):
    _, report = profiled(tmp_path, built("values"), "seeds", options=COLD)
    reports = [it["report"] for it in report["launches"]]
    assert [a == b for a, b in zip(reports[::2], reports[1::2], strict=True)] == [1, 0, 0, 0]


def test_only_the_parameters_that_are_read_tell_launches_apart(tmp_path):
    _, report = profiled(tmp_path, built("values"), "indexed_parameters", options=COLD)
    first, second, longer = report["launches"]
    assert first["report"] == second["report"]
    assert longer["seconds"] > 3 * first["seconds"]


def test_a_second_run_gives_the_same_report_from_the_cache(tmp_path):
    first, second = (profiled(tmp_path, built("values"), "one_pool")[1] for _ in range(2))
    assert first == second


@pytest.mark.parametrize("case", ["indices_are_made_up", "overwritten_results_are_whole_again"])
def test_what_steers_or_is_cheap_is_computed(tmp_path, case):
    done, report = profiled(tmp_path, built("values"), case, options=NEEDED)
    assert done.returncode == 0, done.stderr
    assert (report["missing_data"], report["warnings"]) == ([], [])
    assert all(it["error_range"] for it in report["reports"])


def test_uses_of_missing_data_are_reported(tmp_path):
    done, report = profiled(tmp_path, built("values"), "too_costly", options=NEEDED)
    assert done.returncode == 0, done.stderr
    uses = [(it["use"], it["user"], it["origin"]) for it in report["missing_data"]]
    assert uses == [("steers", "gather", "churn"), ("host", "a copy", "churn")]
    ranges = {
        it["kernel"]: report["reports"][it["report"]]["error_range"] for it in report["launches"]
    }
    assert ranges["churn"] and not ranges["gather"]
    assert "The host gets results of churn that were not computed" in done.stderr
    assert "gather" in done.stdout.partition("Not computed")[2]


def test_work_is_not_made_up_from_inputs_that_have_changed():
    done = drywarp("run", *NEEDED[:2], "--", built("values"), "overwritten_inputs_are_noticed")
    assert "The host gets results of scale" in done.stderr


def test_spans_agree_with_an_array():
    generator, spans, array = random.Random(1), Spans(), np.zeros(64, int)
    for _ in range(500):
        (begin, end), value = sorted(generator.sample(range(65), 2)), generator.randrange(4)
        spans.set(begin, end, value or None)
        array[begin:end] = value
        (begin, end), found = sorted(generator.sample(range(65), 2)), np.zeros(64, int)
        for first, last, it in spans.within(begin, end):
            found[first:last] = it
        assert np.array_equal(
            found, np.where((np.arange(64) >= begin) & (np.arange(64) < end), array, 0)
        )
