"""Disassembles with LLVM's C library, and prints what `llvm-objdump` would.

It is a program of its own, since LLVM may abort on damaged code. Its arguments are the library,
the architecture, a code object and, for each function, "FILE_OFFSET,ADDRESS,SIZE".
"""

import ctypes
import sys
from pathlib import Path

_WORD = 4


def main(library: str, arch: str, path: str, *functions: str) -> None:
    llvm, pointer, size_t = ctypes.CDLL(library), ctypes.c_void_p, ctypes.c_size_t
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    llvm.LLVMCreateDisasmCPU.restype = pointer
    context = llvm.LLVMCreateDisasmCPU(b"amdgcn-amd-amdhsa", arch.encode(), None, 0, None, None)
    decode = llvm.LLVMDisasmInstruction
    decode.restype = size_t
    decode.argtypes = [pointer, ctypes.c_char_p, size_t, size_t, ctypes.c_char_p, size_t]
    data, text = Path(path).read_bytes(), ctypes.create_string_buffer(512)
    lines = []
    for function in functions:
        start, address, size = map(int, function.split(","))
        code, at = data[start : start + size], 0
        while at + _WORD <= len(code):
            ahead = code[at : at + 4 * _WORD]
            length = decode(context, ahead, len(ahead), address + at, text, len(text))
            words = [ahead[n : n + _WORD][::-1].hex() for n in range(0, length or _WORD, _WORD)]
            shown = text.value.decode() if length else f"\t.long 0x{words[0]}"
            lines.append(f"{shown} // {address + at:012X}: {' '.join(words)}")
            at += _WORD * len(words)
    print("\n".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
