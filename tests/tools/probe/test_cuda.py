import subprocess
from dataclasses import replace

import numpy as np
import pytest

import drywarp
from drywarp.loader.cuda import toolkit
from drywarp.tools.probe.cuda_source import RECIPES, passes_per_trip, write_program
from drywarp.tools.probe.sass_check import check_loops, compile_probe
from drywarp.tools.probe.spec import parse_probe


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
@pytest.mark.parametrize("name", RECIPES)
def test_the_compiler_keeps_each_chain(name, arch):
    assert compile_probe(parse_probe(f"dep:{name}"), arch).state == "kept"


@pytest.mark.parametrize(
    ("name", "state"),
    [("fp64/3fp32@16", "kept"), ("dep:fp32+fp64+alu", "kept"), ("4fp64+12fp32", "reordered")],
)
def test_mixed_chains(name, state):
    assert compile_probe(parse_probe(name), "sm_80").state == state


def test_the_check_sees_what_a_compiler_could_do():
    serial, parallel = parse_probe("dep:fp32"), parse_probe("fp32")
    (chain,), (chains,) = (compile_probe(it, "sm_80").loops.bodies for it in (serial, parallel))
    move = replace(chain[-1], opcode="MOV", text="MOV R0, R1")
    assert check_loops(serial, [chains]).detail == "8 chains instead of 1"
    assert check_loops(parallel, [chain]).detail == "1 chains instead of 8"
    assert "of 384 instructions are fp32" in check_loops(serial, [chain[::2]]).detail
    assert "mostly MOV" in check_loops(serial, [[*chain, *[move] * 50]]).detail
    assert check_loops(serial, [()]).state == "broken"


def test_the_program_builds_with_nvcc(tmp_path):
    probes = [parse_probe(name) for name in ("dep:shared", "tensor/xu@32")]
    (source := tmp_path / "probes.cu").write_text(write_program(probes, "sm_80"))
    nvcc = toolkit.find("bin/nvcc")
    command = [nvcc, "-arch=sm_80", source, "-o", tmp_path / "probes", f"-L{nvcc.parents[1]}/lib"]
    subprocess.run(command, check=True)
    assert b"tensor/xu@32" in (tmp_path / "probes").read_bytes()


@pytest.mark.parametrize("name", ["dep:shared", "fp32+xu@8", "fp64/3fp32@16"])
def test_a_kernel_of_the_program_runs_and_takes_the_predicted_time(tmp_path, name):
    probe = parse_probe(name)
    (source := tmp_path / "probes.cu").write_text(write_program([probe], "sm_80"))
    kernel, buffers = drywarp.load(source, "a100"), (np.zeros(37 << 10, "u4"), np.zeros(1, "i8"))
    once, twice = (
        kernel.profile(*buffers, trips, grid=1, block=32 * probe.warps, what_if="none").cycles
        for trips in (4, 8)
    )
    predicted = drywarp.probe(name, "a100", compiled=True).cycles
    assert (twice - once) / 4 / passes_per_trip(probe) == pytest.approx(predicted, rel=0.03)


@pytest.mark.parametrize("name", ["texture", "dep:shared+fp32", "tensor"])
def test_what_cannot_be_written_is_refused(name):
    with pytest.raises(drywarp.Unsupported, match="in CUDA"):
        write_program([parse_probe(name)], "sm_70")
