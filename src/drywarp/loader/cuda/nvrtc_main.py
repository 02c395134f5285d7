"""NVRTC as a program: `python nvrtc_main.py LIBRARY UNIT SOURCE INSTANCE OUTPUT [OPTION ...]`.

In a process of its own, a compilation can be timed out, interrupted, and run beside another.
Only the standard library is imported, since start-up is a large part of a small compilation.
"""

import codecs
import ctypes
import os
import sys


def _read(path: str) -> bytes:
    with open(path, "rb") as stream:  # noqa: PTH123 (pathlib is slow to import)
        return stream.read().removeprefix(codecs.BOM_UTF8)


def _strings(*texts: bytes) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*texts)


def main(library: str, unit: str, source: str, instance: str, output: str, *options: str) -> int:
    """Compiles `unit`. It includes `source`, which is passed in memory as NVRTC refuses a BOM.

    If `instance` is not empty, that template instance is compiled and its symbol is printed.
    """
    # NVRTC opens its builtins by name, and CUDA 13.0's does not look in its own folder.
    folder = os.path.dirname(library)  # noqa: PTH120
    for name in os.listdir(folder):  # noqa: PTH208
        if name.startswith("libnvrtc-builtins.so.13"):
            ctypes.CDLL(f"{folder}/{name}")
    nvrtc = ctypes.CDLL(library)
    program = ctypes.c_void_p()

    def result(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return buffer.raw

    header = _strings(_read(source)), _strings(os.fsencode(source))
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), _read(unit), os.fsencode(unit), 1, *header)
    if instance:
        nvrtc.nvrtcAddNameExpression(program, os.fsencode(instance))
    failed = nvrtc.nvrtcCompileProgram(program, len(options), _strings(*map(os.fsencode, options)))
    sys.stderr.buffer.write(result("ProgramLog").rstrip(b"\0"))
    if failed:
        return 1
    if instance:
        symbol = ctypes.c_char_p()
        nvrtc.nvrtcGetLoweredName(program, os.fsencode(instance), ctypes.byref(symbol))
        sys.stdout.buffer.write(symbol.value or b"")
    with open(output, "wb") as cubin:  # noqa: PTH123
        cubin.write(result("CUBIN"))
    with open(f"{output}.ptx", "wb") as ptx:  # noqa: PTH123 (it has the lines of WGMMAs)
        ptx.write(result("PTX"))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
