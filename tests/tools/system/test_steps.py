"""Steps: cases that can be worked by hand, and laws that hold for any."""

import json
import random
from collections import Counter, defaultdict
from itertools import pairwise
from typing import get_args

import pytest

import drywarp
from drywarp.machine.catalog import find_system
from drywarp.tools.system.step_demands import GpuResource
from drywarp.tools.system.step_simulation import StepSimulation
from drywarp.tools.system.traffic import Op

GIB = 1 << 30
SLACK = 1 + 1e-9


def random_step(seed):
    """A step, what each operation must wait for, and the bytes that copies take out of each GPU."""
    rng = random.Random(seed)
    step = drywarp.Step(rng.choice(["hgx-h100-8", "hgx-h100-4", "pcie5-8", "hgx-a100-8"]))
    streams, waits, last, copied = rng.choice([1, 3, 50]), {}, {}, Counter()
    only_copies = seed % 4 == 0
    for _ in range(rng.randint(1, 40)):
        after, stream = rng.sample(list(waits), min(len(waits), rng.randrange(3))), rng.random()
        where = {"after": after, "stream": str(int(stream * streams))}
        gpus = rng.sample(range(step.gpus), rng.choice([2, 2, 3, step.gpus]))
        nbytes, kind = int(2 ** rng.uniform(10, 30)), rng.randrange(2 if only_copies else 4)
        if kind == 0:
            name = step.copy(nbytes, gpus, "host", **where)
            copied.update(dict.fromkeys(gpus, nbytes))
        elif kind == 1:
            name = step.copy(nbytes, gpus[0], gpus[1:], **where)
            copied[gpus[0]] += nbytes * len(gpus[1:])
        elif kind == 2:
            name = step.kernel(nbytes * 1e-11, on=gpus, **where)
        else:
            name = step.collective(rng.choice(get_args(Op)), nbytes, on=gpus, **where)
        queues = [(where["stream"], gpu) for gpu in gpus]
        waits[name] = after + [last[it] for it in queues if it in last]
        last.update(dict.fromkeys(queues, name))
    return step, waits, copied if only_copies else None


@pytest.mark.parametrize("seed", range(24))
def test_no_step_is_shorter_than_its_critical_path_or_busiest_resource(seed):
    step, waits, _ = random_step(seed)
    outcome = step.predict()
    ends, earliest = {it.name: it.end for it in outcome.operations}, {}
    for it in outcome.operations:
        assert it.start >= max((ends[name] for name in waits[it.name]), default=0)
        earliest[it.name] = it.alone + max((earliest[name] for name in waits[it.name]), default=0)
    assert max(*earliest.values(), *outcome.busy.values()) <= outcome.seconds * SLACK
    assert 0 <= outcome.exposed_seconds <= outcome.seconds * SLACK
    path = outcome.critical_path
    assert (path[0].start, path[-1].end) == (0, max(ends.values())) == (0, outcome.seconds)
    assert all(one.end == other.start for one, other in pairwise(path))


@pytest.mark.parametrize("seed", range(24))
def test_resources_are_never_overfull_nor_idle_without_need_and_all_work_is_done(seed):
    step, _, copied = random_step(seed)
    system, demands, intervals = step._system, [it.demand for it in step._entries], []
    order = step._dependency_graph()
    StepSimulation(demands, order, system.gpu.sms, lambda *interval: intervals.append(interval))
    done, left_gpu = Counter(), Counter()
    for seconds, speeds in intervals:
        loads, users, held = Counter(), defaultdict(list), Counter()
        for number, speed in speeds.items():
            demand = demands[number]
            done[number] += speed * seconds
            held.update(
                {GpuResource(it, "SMs"): demand.reserved_sms / system.gpu.sms for it in demand.gpus}
            )
            for footprint, units in demand.work:
                for resource, each in footprint.seconds.items():
                    loads[resource] += speed * units * each / demand.seconds
                    users[resource].append(number)
        slowed = {number for number, speed in speeds.items() if speed * SLACK < 1}
        for resource, load in loads.items():
            assert load + held[resource] <= SLACK
            if (load + held[resource]) * SLACK >= 1:  # a full one excuses its fastest users
                most = max(speeds[it] for it in users[resource])
                slowed -= {it for it in users[resource] if speeds[it] * SLACK >= most}
            if not isinstance(resource, GpuResource):
                spec = system.topology.specs[resource.spec]
                rate = load * spec.bytes_per_second * spec.copy_efficiency
                left_gpu[resource.source] += rate * seconds
        assert not slowed
    assert [done[it] for it in range(len(demands))] == pytest.approx([it.seconds for it in demands])
    for gpu, nbytes in (copied or {}).items():
        assert left_gpu[f"gpu{gpu}"] == pytest.approx(nbytes)


def copies(system, *ends):
    step = drywarp.Step(system)
    for number, (source, target) in enumerate(ends):
        step.copy(GIB, source, target, stream=str(number))
    return step.predict().seconds


@pytest.mark.parametrize(
    ("system", "other", "times"),
    [
        ("pcie5-8", ("host", 1), 2),  # under the same switch
        ("pcie5-8", ("host", 2), 1),
        ("pcie5-8", (0, "Host"), 1),  # the other direction
        ("hgx-h100-8", ("host", 1), 1),
        ("hgx-h100-8", ("host", 0), 2),
    ],
)
def test_copies_slow_only_those_on_their_links(system, other, times):
    alone = copies(system, ("host", 0))
    assert GIB / alone == pytest.approx(52e9, rel=0.05)
    assert copies(system, ("host", 0), other) == pytest.approx(times * alone, rel=1e-3)


def test_a_collective_takes_sms_from_the_kernel_beside_it():
    alone = drywarp.collective("all-gather", GIB, "hgx-h100-8")
    step = drywarp.Step("hgx-h100-8")
    step.kernel(0.01)
    step.collective("all-gather", GIB, stream="nccl")
    outcome = step.predict()
    lost = alone.seconds * alone.channels / find_system("hgx-h100-8").gpu.sms
    assert outcome.seconds == pytest.approx(0.01 + lost)
    assert outcome.exposed_seconds == pytest.approx(outcome.seconds - 0.01)


def test_the_critical_path_and_exposed_time_of_a_small_step():
    step = drywarp.Step("hgx-h100-8")
    step.kernel(0.001, after="in", name="work")  # may name what is added later
    step.copy(GIB, stream="copy", name="in")
    step.copy(GIB // 1024, None, "host", stream="copy", name="aside")
    step.collective("all-reduce", GIB, name="sum")
    outcome = step.predict()
    assert [it.name for it in outcome.critical_path] == ["in", "work", "sum"]
    reducing = drywarp.collective("all-reduce", GIB, "hgx-h100-8").seconds
    assert outcome.exposed_seconds == pytest.approx(copies("hgx-h100-8", ("host", 0)) + reducing)
    assert outcome.seconds == pytest.approx(outcome.exposed_seconds + 0.001)
    assert step.predict() == outcome
    assert "critical path, 3 operations" in str(outcome)


def test_a_gpu_runs_eight_operations_at_once():
    step = drywarp.Step("hgx-h100-8", 1)
    for number in range(9):
        step.kernel(1, stream=str(number))
    assert [it.end for it in step.predict().operations] == pytest.approx([8] * 8 + [9])


def test_the_timeline_and_json_hold_every_operation(tmp_path):
    step, odd = drywarp.Step("hgx-h100-4"), 'a "name"\n\x1b[31m'
    step.kernel(0.002, name=odd)
    step.kernel(0.001, on=3, stream="side", after=odd, name="last")
    outcome = step.predict()
    outcome.save_timeline(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    titles = {it["pid"]: it["args"]["name"] for it in events if it["name"] == "process_name"}
    slices = {(titles[e["pid"]], e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"}
    assert slices == {
        *((title, odd, 0, 2000) for title in ("Critical path", "GPUs 0-2", "GPU 3")),
        *((title, "last", 2000, 1000) for title in ("Critical path", "GPU 3")),
    }
    outcome.save(tmp_path / "step.json")
    saved = json.loads((tmp_path / "step.json").read_text())
    assert (saved["format"], saved["seconds"], saved["critical_path"]) == (1, 0.003, [odd, "last"])
    assert "\x1b" not in str(outcome)


def test_a_system_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "mine.toml").write_text(text := 'format = 1\ninherit = "pcie5-8"')
    step = drywarp.Step(path)
    step.kernel(1)
    with pytest.raises(drywarp.Error, match="is an input"):
        step.predict().save_timeline(path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: None, "step is empty"),
        (lambda s: s.kernel(1, name="a", after="a"), "cycle: 'a' waits for 'a'"),
        (
            lambda s: (s.kernel(1, name="a", after="b"), s.kernel(1, name="b")),
            "cycle: 'a' waits for 'b' waits for 'a'",
        ),
        (lambda s: (s.kernel(1, name="gemm"), s.kernel(1, after="gem")), "Did you mean gemm"),
        (lambda s: (s.kernel(1, name="a"), s.kernel(1, name="a")), "already has"),
        (lambda s: s.kernel(1, on=4), "no GPU 4"),
        (lambda s: s.kernel(1, on=[]), "names no GPU"),
        (lambda s: s.kernel(float("nan")), "or its seconds"),
        (lambda s: s.kernel(1, after=0), "named by text"),
        (lambda s: s.collective("broadcast", 8, on=[1, 1]), "named twice"),
        (lambda s: s.copy(0), "whole number of bytes"),
        (lambda s: s.copy(8, "host", "host"), "GPU at one end"),
        (lambda s: s.copy(8, [0, 1], [1, 2, 3]), "as many of each"),
        (lambda s: drywarp.Step("hgx-h100-4", 8), "only 4 GPUs"),
    ],
)
def test_mistakes_are_named(build, message):
    step = drywarp.Step("hgx-h100-8", 4)
    with pytest.raises(drywarp.Error, match=message):
        build(step)
        step.predict()


def test_a_kernel_that_communication_starves_hides_no_more_than_its_own_time():
    step = drywarp.Step("hgx-h100-8")
    step.kernel(0.001)
    for stream in "abcdefgh":
        step.collective("all-to-all", 1 << 30, stream=stream, protocol="simple")
    outcome = step.predict()
    assert outcome.exposed_seconds == pytest.approx(outcome.seconds - 0.001)
