"""NVRTC as a program: `python nvrtc_main.py LIBRARY SOURCE OUTPUT [OPTION ...]`.

In a process of its own, a compilation can be timed out, interrupted, and run beside another.
Only the standard library is imported, since start-up is a large part of a small compilation.
"""

import ctypes
import os
import sys


def main(library: str, source: str, output: str, *options: str) -> int:
    nvrtc = ctypes.CDLL(library)
    program = ctypes.c_void_p()

    def result(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return buffer.raw

    with open(source, "rb") as stream:  # noqa: PTH123 (pathlib is slow to import)
        text = stream.read()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, os.fsencode(source), 0, None, None)
    arguments = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
    if nvrtc.nvrtcCompileProgram(program, len(options), arguments):
        sys.stderr.buffer.write(result("ProgramLog").rstrip(b"\0"))
        return 1
    with open(output, "wb") as cubin:  # noqa: PTH123
        cubin.write(result("CUBIN"))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
