"""Each target's forms of the texture and surface instructions, and the traffic that they make.

Every word of an array holds its own index, so a result says which texel and channel were read.
`frontends/program/test_textures.py` has the filters and address modes.
"""

import struct

import numpy as np
import pytest
from support import ONE_GPU_PER_FAMILY, load_text

from drywarp.device.device import Device
from drywarp.device.launch import Launch, Options
from drywarp.execute import run
from drywarp.frontends.program.gpu.arrays import Array, ArrayFlags, ChannelKind, Format, Shape
from drywarp.frontends.program.gpu.textures import Resource, Sampler, TextureObject, TextureTable
from drywarp.isa import build_program
from drywarp.timing.profile import profile

UINT4, FLOAT = Format(ChannelKind.UNSIGNED, 4, 4), Format(ChannelKind.FLOAT, 4, 1)
LAYERED, CUBEMAP = ArrayFlags.LAYERED, ArrayFlags.CUBEMAP
SHAPES = {
    "line": Shape(4),
    "plane": Shape(4, 4),
    "volume": Shape(4, 4, 2),
    "lines": Shape(4, 0, 2, LAYERED),
    "planes": Shape(4, 4, 2, LAYERED),
    "cube": Shape(4, 4, 6, CUBEMAP),
    "cubes": Shape(4, 4, 12, CUBEMAP | LAYERED),
}
T = np.arange(32)
X, Y, Z = T % 4, T // 4 % 4, T // 16
LEVEL_WORDS = 1000  # which each mipmap level adds to its words


def texel(index, level=0):
    return (4 * index + LEVEL_WORDS * level)[:, None] + np.arange(4)


def gathered(channel):
    x, y = np.minimum(X + 1, 3), np.minimum(Y + 1, 3)
    return 4 * np.stack([4 * y + X, 4 * y + x, 4 * Y + x, 4 * Y + X], 1) + channel


def first(words):
    return np.pad(words[:, None], ((0, 0), (0, 3)))


# Coordinates are normalised: `u` and `v` are the middle of texel (x, y), and `w` of slice z.
READS = {
    "tex1Dfetch<uint4>(line, x)": texel(X),
    "tex1Dfetch<uint4>(z ? line : level, x)": texel(X, 1 - Z),
    "tex1D<uint4>(line, u)": texel(X),
    "tex2D<uint4>(plane, u, v)": texel(T % 16),
    "tex3D<uint4>(volume, u, v, w)": texel(T),
    "tex1DLayered<uint4>(lines, u, z)": texel(4 * Z + X),
    "tex2DLayered<uint4>(planes, u, v, z)": texel(T),
    "texCubemap<uint4>(cube, 2 * u - 1, 1, 2 * v - 1)": texel(32 + T % 16),
    "texCubemapLayered<uint4>(cubes, 2 * u - 1, 1, 2 * v - 1, z)": texel(96 * Z + 32 + T % 16),
    "tex2DLod<uint4>(plane, u, v, 1)": texel(Y // 2 * 2 + X // 2, 1),
    "tex2DLod<uint4>(plane, u, v, 0)": texel(T % 16),
    "tex3DLod<uint4>(own(volume), u, v, w, 1)": texel(Y // 2 * 2 + X // 2, 1),
    "tex2DLayeredLod<uint4>(planes, u, v, z, 1)": texel(4 * Z + Y // 2 * 2 + X // 2, 1),
    "tex2D<uint4>(own(plane), u, v)": texel(T % 16),
    "texCubemapLayered<uint4>(own(cubes), 2 * u - 1, 1, 2 * v - 1, z)": texel(96 * Z + 32 + T % 16),
    **{f"tex2Dgather<uint4>(plane, u, v, {c})": gathered(c) for c in range(4)},
    **{f"tex2Dgather<uint4>(own(plane), u, v, {c})": gathered(c) for c in range(4)},
    "uint4{tex3D<uint4>(own(volume), u, v, w).z}": first(4 * T + 2),
    "without_y(tex2DLayered<uint4>(own(planes), u, v, z))": texel(T) * [1, 0, 1, 1],
    "surf1Dread<uint4>(line_surface, 16 * x)": texel(X),
    "surf2Dread<uint4>(own(plane_surface), 16 * x, y + 1, cudaBoundaryModeClamp)": texel(
        4 * np.minimum(Y + 1, 3) + X
    ),
    "surf3Dread<uint4>(volume_surface, 16 * x, y, 2 * z, cudaBoundaryModeZero)": texel(T)
    * (1 - Z)[:, None],
    "uint4{surf1DLayeredread<uint2>(lines_surface, 8 * x, z).y}": first(16 * Z + 2 * X + 1),
    "uint4{surf2DLayeredread<unsigned short>(planes_surface, 16 * x, y, z)}": first(4 * T),
    "uint4{surfCubemapread<unsigned char>(cube_surface, 16 * x, y, z)}": first(4 * T),
}
HANDLES = [*SHAPES, *(f"{name}_surface" for name in SHAPES), "level"]
SOURCE = f"""
#define own(handle) (handle + none)
__device__ uint4 without_y(uint4 it) {{ return {{it.x, 0, it.z, it.w}}; }}
__global__ void forms(uint4* out, {", ".join(f"unsigned long long {it}" for it in HANDLES)}) {{
    const int t = threadIdx.x, x = t % 4, y = t / 4 % 4, z = t / 16, none = out[t].x;
    const float u = (x + 0.5f) / 4, v = (y + 0.5f) / 4, w = (z + 0.5f) / 2;
    {" ".join(f"out[{32 * n} + t] = {read};" for n, read in enumerate(READS))}
    __syncthreads();
    surf3Dwrite(make_uint4(t, x, y, z), volume_surface, 16 * x, y, z);
    surf2DLayeredwrite(make_uint2(t, 7), own(planes_surface), 16 * x + 8, y, z);
    surf1DLayeredwrite((unsigned short)t, lines_surface, 2 * (t % 16), z, cudaBoundaryModeClamp);
    surf2Dwrite(500 + t, plane_surface, 4 * t, 0, cudaBoundaryModeZero);
    surf1Dwrite((unsigned char)t, line_surface, t);
}}"""


class Gpu:
    def __init__(self, source, gpu):
        kernel = load_text(source, gpu)
        self.device = Device(kernel.machine)
        self.function = self.device.load(build_program(kernel.code))
        self._table = TextureTable(self.device.memory)

    def level(self, texel, shape, number=0):
        array = Array(texel, shape.at_level(number))
        words = np.arange(array.extent.bytes // 4, dtype="u4") + LEVEL_WORDS * number
        address = self.device.memory.map("an array", words.view("u1")).address
        return address, array.extent.width

    def handle(self, resource, is_surface=False, **sampler):
        return self._table.add(TextureObject(is_surface, {}), resource, Sampler(**sampler))

    def launch(self, out, handles, blocks=1):
        address = self.device.memory.map("out", out.reshape(-1).view("u1")).address
        parameters = struct.pack(f"{1 + len(handles)}Q", address, *handles)
        return self.function, Launch((blocks, 1, 1), (32, 1, 1), 0, parameters), Options()


@pytest.mark.parametrize("name", ONE_GPU_PER_FAMILY)
def test_forms(name):
    gpu = Gpu(SOURCE, name)
    arrays = {
        key: Resource(UINT4, shape, tuple(gpu.level(UINT4, shape, n) for n in range(2)))
        for key, shape in SHAPES.items()
    }
    handles = [gpu.handle(it, normalizes_coordinates=True, max_level=1) for it in arrays.values()]
    handles += [gpu.handle(it, is_surface=True) for it in arrays.values()]
    handles += [gpu.handle(Resource(UINT4, Shape(4), (gpu.level(UINT4, Shape(8), 1),), True))]
    out = np.zeros((len(READS), 32, 4), "u4")
    run.run(*gpu.launch(out, handles))
    for (read, wanted), got in zip(READS.items(), out, strict=True):
        np.testing.assert_array_equal(got, wanted, read)

    def written(key, dtype="u4"):
        return gpu.device.memory.at(arrays[key].levels[0][0]).data.view(dtype)

    assert (written("volume").reshape(32, 4) == np.stack([T, X, Y, Z], 1)).all()
    assert (written("planes").reshape(32, 4) == np.stack([4 * T, 4 * T + 1, T, 0 * T + 7], 1)).all()
    assert (written("lines", "u2").reshape(2, 32)[:, :16] == T.reshape(2, 16)).all()
    assert (written("plane")[:32] == T + 500 * (T < 16)).all()  # a row has 16 words
    assert (written("line", "u1")[:32] == T).all()


@pytest.mark.parametrize(("filters", "rows"), [(False, 1), (True, 2)])
def test_a_fetch_is_timed_by_the_sectors_of_its_texels(filters, rows):
    source = """__global__ void k(float* out, cudaTextureObject_t image) {
        const int x = threadIdx.x, y = blockIdx.x;
        out[32 * y + x] = tex2D<float>(image, x + 0.5f, 2 * y + 1);
    }"""
    gpu, shape = Gpu(source, "h100"), Shape(32, 128)
    handle = gpu.handle(Resource(FLOAT, shape, (gpu.level(FLOAT, shape),)), filters=filters)
    counts = profile(*gpu.launch(np.zeros(64 * 32, "f4"), [handle], blocks=64)).counts
    (pc,) = (n for n, it in enumerate(gpu.function.program.instructions) if it.opcode == "TEX")
    assert counts.counters["global_sectors"][pc] == counts.counters["l2_reads"][pc] == 64 * 4 * rows
    assert counts.busy["tex"] > 0


def test_timing_follows_a_fetched_index():
    source = """__global__ void k(float* out, cudaTextureObject_t indices) {
        out[8 * tex1Dfetch<unsigned>(indices, threadIdx.x)] = 1;
    }"""
    gpu, word = Gpu(source, "h100"), Format(ChannelKind.UNSIGNED, 4, 1)
    handle = gpu.handle(Resource(word, Shape(20), (gpu.level(word, Shape(20)),), is_linear=True))
    counts = profile(*gpu.launch(np.zeros(256, "f4"), [handle])).counts
    (pc,) = (n for n, it in enumerate(gpu.function.program.instructions) if it.opcode == "STG")
    assert counts.counters["global_sectors"][pc] == 20  # lanes past the texture's end get 0
