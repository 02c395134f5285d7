"""A device outlives its launches: memory, variables, the heap, L2 and the clock carry over."""

import random
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from support import KERNELS, ROOT

from drywarp import Error, KernelFault
from drywarp.device.device import Device
from drywarp.device.launch import Launch, Options
from drywarp.execute.run import run
from drywarp.execute.simulation import simulate_sliced
from drywarp.isa import build_program
from drywarp.loader import load_code
from drywarp.machine import find_machine
from drywarp.timing.profile import profile
from drywarp.timing.sampling.l2_estimate import l2_after

SOURCE = Path(__file__).with_name("kernels.cu")


def loaded(gpu, *names):
    device, functions = Device(find_machine(gpu)), []
    for name in names:
        program = build_program(load_code(SOURCE, device.machine.arch, name))
        functions.append(device.load(program, functions[0].module if functions else None))
    return device, *functions


def timed_run(function, launch, options):
    counts = profile(function, launch, options).counts
    function.device.l2 = simulate_sliced(function, launch, options, l2_after)
    run(function, launch, options)
    return counts


def variable(function, name, dtype):
    (found,) = (it for it in function.program.code.variables if it.name == name)
    return function.variable(found).view(dtype)


def through_a_table(device, n, first, second):
    table = device.memory.allocate("table", 16)
    table.data.view("u8")[:] = first.address, second.address
    parameters = struct.pack("Qi", table.address, n)
    return Launch((-(-n // 256), 1, 1), (256, 1, 1), parameters=parameters)


def floats(device, n, *names):
    return [device.memory.allocate(name, 4 * n) for name in names]


@pytest.mark.parametrize(
    ("gpu", "n", "is_sampled"),
    [("h100", 1 << 16, False), ("mi210", 1 << 16, False), ("rtx4090", 1 << 22, True)],
)
def test_a_launch_finds_what_the_one_before_left(gpu, n, is_sampled):
    device, produce, consume = loaded(gpu, "produce", "consume")
    x, y = floats(device, n, "x", "y")
    launch = through_a_table(device, n, x, y)
    variable(consume, "scale", "f4")[:] = 2
    cold = profile(consume, launch, Options()).counts

    timed_run(produce, launch, Options())
    second = timed_run(consume, launch, Options())

    assert np.array_equal(y.data.view("f4"), 2 * np.arange(n, dtype="f4") + 41)
    assert variable(produce, "launches", "i4")[0] == 41
    assert second.all_timed != is_sampled
    sectors = 4 * n // device.machine.l1.sector_bytes
    assert cold.counters["dram_reads"].sum() == pytest.approx(sectors, rel=0.02)
    assert second.counters["dram_reads"].sum() < 0.01 * sectors
    assert second.cycles < cold.cycles


def test_a_profile_leaves_the_device_as_it_was():
    device, produce = loaded("h100", "produce")
    x, y = floats(device, 1000, "x", "y")
    launch = through_a_table(device, 1000, x, y)
    once, again = (profile(produce, launch, Options()).counts.cycles for _ in range(2))
    assert once == again
    assert not x.data.any()
    assert variable(produce, "launches", "i4")[0] == 40


def test_the_heap_lasts_and_timing_does_not_draw_on_it():
    device, keep, take = loaded("h100", "keep", "take")
    slot, out = device.memory.allocate("slot", 8), device.memory.allocate("out", 4)
    timed_run(keep, Launch((1, 1, 1), (1, 1, 1), 0, struct.pack("Q", slot.address)), Options())
    both = Launch((1, 1, 1), (1, 1, 1), 0, struct.pack("2Q", slot.address, out.address))
    timed_run(take, both, Options())
    assert out.data.view("i4")[0] == 7
    run(take, both, Options())  # its malloc gets the piece that the first one freed
    assert out.data.view("i4")[0] == 9


def test_freed_memory_faults_and_the_rest_stays_where_it_was():
    device, produce, consume = loaded("h100", "produce", "consume")
    x, y = floats(device, 64, "x", "y")
    launch = through_a_table(device, 64, x, y)
    device.memory.free(y)
    floats(device, 64, "later")
    run(produce, launch, Options())
    assert x.data.view("f4")[63] == 63
    with pytest.raises(KernelFault, match=r"write of 4 bytes, .* of `y`, which was freed"):
        run(consume, launch, Options())
    with pytest.raises(Error, match="`y` was already freed"):
        device.memory.free(y)


def test_bounds_stay_exact_among_thousands_of_allocations():
    device, produce = loaded("h100", "produce")
    rng, live = random.Random(1), []
    for number in range(3000):
        live += floats(device, rng.randrange(1, 200), f"a{number}")
        if rng.random() < 0.3:
            device.memory.free(live.pop(rng.randrange(len(live))))
    assert max(it.address for it in live) < 1 << 47
    for it in rng.sample(live, 12):
        n = it.data.nbytes // 4
        run(produce, through_a_table(device, n, it, it), Options())
        assert np.array_equal(it.data.view("f4"), np.arange(n))
        with pytest.raises(KernelFault, match=f"4 bytes past {it.labels[0].title}"):
            run(produce, through_a_table(device, n + 1, it, it), Options())


def test_a_module_takes_only_kernels_of_its_binary():
    device, produce = loaded("h100", "produce")
    other = build_program(load_code(KERNELS / "saxpy.cu", "sm_90"))
    with pytest.raises(Error, match="not from the same binary"):
        device.load(other, produce.module)


def test_a_strided_array_is_not_mapped():
    with pytest.raises(Error, match="not contiguous"):
        Device(find_machine("h100")).memory.map("x", np.zeros(8, np.uint8)[::2])


def test_the_example_of_the_architecture_page(monkeypatch):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall("```python\n(.*?)```", Path("docs/architecture.md").read_text(), re.S)
    exec(example, names := {})
    assert set(names["y"].data.view("f4")) == {2.5}
