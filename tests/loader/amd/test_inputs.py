"""Assembly, code objects and bundles from another compiler, and the files that are refused."""

import random
import shutil
import subprocess

import numpy as np
import pytest

import drywarp

pytestmark = pytest.mark.skipif(not shutil.which("clang-19"), reason="needs clang 19")

SOURCE = """
extern "C" __attribute__((global)) void scale(float* x, float a, int n) {
    const int i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() +
                  __builtin_amdgcn_workitem_id_x();
    if (i < n) x[i] *= a;
}"""


def build(folder, name, arch, *flags):
    (folder / "scale.hip").write_text(SOURCE)
    command = ["clang-19", "-O2", "--cuda-device-only", "-nogpuinc", "-nogpulib", "scale.hip"]
    command += [f"--offload-arch={arch}", *flags, "-o", name]
    subprocess.run(command, cwd=folder, check=True)
    return folder / name


def relocatable(folder, arch, *flags):
    assembly = build(folder, "scale.s", arch, "-S", "--no-gpu-bundle-output", *flags)
    command = ["clang-19", "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-c", assembly]
    subprocess.run([*command, "-o", folder / "scale.o"], check=True)
    return folder / "scale.o"


def bundle(folder, archs):
    """Clang's layout: a count, then the offset, size and name of each entry."""
    names = [f"hipv4-amdgcn-amd-amdhsa--{arch}".encode() for arch in archs]
    images = [relocatable(folder, arch).read_bytes() for arch in archs]
    head, at = b"__CLANG_OFFLOAD_BUNDLE__" + np.uint64(len(archs)).tobytes(), 4096
    for name, image in zip(names, images, strict=True):
        head += np.array([at, len(image), len(name)], "u8").tobytes() + name
        at += len(image)
    (folder / "scale.hsaco").write_bytes(head.ljust(4096, b"\0") + b"".join(images))
    return folder / "scale.hsaco"


def scales(path, gpu):
    x = np.arange(100, dtype=np.float32)
    drywarp.load(path, gpu).run(x, np.float32(2), np.int32(90), grid=2, block=64)
    return x.tolist() == [*range(0, 180, 2), *range(90, 100)]


@pytest.mark.parametrize(
    "flags", [(), ("-mcode-object-version=4",), ("-mllvm", "-amdgpu-kernarg-preload-count=3")]
)
def test_assembly_and_code_objects(tmp_path, flags):
    assert scales(relocatable(tmp_path, "gfx942", *flags), "mi300x")
    assembly = tmp_path / "scale.s"
    assembly.write_bytes(b"\xef\xbb\xbf" + assembly.read_bytes().replace(b"\n", b"\r\n"))
    assert scales(assembly, "mi300x")


def test_a_bundle_gives_the_gpu_its_own_code(tmp_path):
    path = bundle(tmp_path, ["gfx1100", "gfx90a"])
    assert scales(path, "mi250x")
    with pytest.raises(drywarp.Unsupported, match="gfx1100, gfx90a, but this GPU is gfx908"):
        drywarp.load(path, "mi100")
    with pytest.raises(drywarp.Error, match="AMD"):
        drywarp.load(path, "h100")


def test_rdna_and_wave32_are_refused(tmp_path):
    for path in (relocatable(tmp_path, "gfx1100"), tmp_path / "scale.s"):
        with pytest.raises(drywarp.Unsupported, match="RDNA"):
            drywarp.load(path, "mi300x")
    with pytest.raises(drywarp.Unsupported, match="RDNA"):
        drywarp.load(tmp_path / "scale.hip", "gfx1100")
    path = build(tmp_path, "narrow.s", "gfx942", "-S", "--no-gpu-bundle-output")
    path.write_text(path.read_text().replace(".wavefront_size: 64", ".wavefront_size: 32"))
    with pytest.raises(drywarp.Unsupported, match="32"):
        drywarp.load(path, "mi300x")


def test_a_damaged_file_is_an_error(tmp_path):
    path = bundle(tmp_path, ["gfx90a"])
    for whole in (path.read_bytes(), (tmp_path / "scale.o").read_bytes()):
        for length in random.Random(0).sample(range(64, len(whole)), 6):
            path.write_bytes(whole[:length])
            with pytest.raises(drywarp.Error, match="damaged"):
                drywarp.load(path, "mi210")
