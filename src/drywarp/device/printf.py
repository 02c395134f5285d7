"""Device `printf`: C's conversions, over arguments that the compiler has packed in memory."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable

Reader = Callable[[int, int], bytes]  # an address and a size to the bytes that are there

MAX_ARGUMENTS = 32
MAX_TEXT_BYTES = 1 << 16  # of a format, a string argument or a field
_CONVERSION = re.compile(
    rb"%([-+ #0]*)(\*|\d+)?(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([%cdiouxXpeEfFgGaAs])"
)
_INTEGER_BITS = {"": 32, "h": 16, "hh": 8}


def read_string(read: Reader, address: int) -> bytes:
    for size in (256, MAX_TEXT_BYTES):
        text, end, _ = read(address, size).partition(b"\0")
        if end:
            break
    return text


class _Arguments:
    def __init__(self, data: bytes, least_size: int) -> None:
        self._data, self._least_size = data, least_size
        self._at = 0
        self.count = 0

    def next(self, code: str) -> int | float:
        size = struct.calcsize(code)
        start = self._at + -self._at % max(size, self._least_size)
        self._at = start + size
        self.count += 1
        value: int | float = struct.unpack(code, self._data[start : self._at].ljust(size, b"\0"))[0]
        return value


def format_call(
    read: Reader, format_address: int, packed: bytes, least_size: int
) -> tuple[bytes, int]:
    """The text, and the number of arguments that it took."""
    arguments = _Arguments(packed, least_size)

    def convert(match: re.Match[bytes]) -> bytes:
        flags, width, precision, length, kind = (
            None if group is None else group.decode() for group in match.groups()
        )
        if kind == "%" or arguments.count >= MAX_ARGUMENTS:
            return b"%" if kind == "%" else match[0]
        field = int(arguments.next("i") if width == "*" else (width or "0")[:9])
        digits = -1
        if precision is not None:
            digits = int(arguments.next("i") if precision == "*" else precision[:9] or "0")
        flags = (flags or "") + "-" * (field < 0)
        field, digits = min(abs(field), MAX_TEXT_BYTES), min(digits, MAX_TEXT_BYTES)
        prefix, body, pads_with_zeros = _parts(
            read, arguments, flags, digits, length or "", kind or ""
        )
        if "-" in flags:
            return (prefix + body).ljust(field)
        if "0" in flags and pads_with_zeros:
            return prefix + body.rjust(field - len(prefix), b"0")
        return (prefix + body).rjust(field)

    return _CONVERSION.sub(convert, read_string(read, format_address)), arguments.count


def _parts(
    read: Reader, arguments: _Arguments, flags: str, digits: int, length: str, kind: str
) -> tuple[bytes, bytes, bool]:
    """The sign or base, the rest, and whether zeros may go between them."""
    if kind == "c":
        return b"", bytes([int(arguments.next("i")) & 0xFF]), False
    if kind in "sp":
        address = int(arguments.next("Q"))
        if kind == "p":
            return b"", b"%#x" % address if address else b"(nil)", False
        text = read_string(read, address) if address else b"(null)"
        return b"", text if digits < 0 else text[:digits], False
    positive = "+" if "+" in flags else " " if " " in flags else ""
    if kind in "diouxX":
        bits = _INTEGER_BITS.get(length, 64)
        value = int(arguments.next("Q" if bits == 64 else "I")) % (1 << bits)
        prefix, body = _integer(value, bits, positive, "#" in flags, digits, kind)
        return prefix.encode(), body.encode(), digits < 0
    number = arguments.next("d")
    prefix = "-" if math.copysign(1, number) < 0 else positive
    if kind in "aA" and math.isfinite(number):
        prefix, body = prefix + "0x", _hexadecimal(abs(number), digits, "#" in flags)
    else:
        style = (
            "#" * ("#" in flags)
            + f".{6 if digits < 0 else digits}"
            + kind.lower().replace("a", "f")
        )
        body = format(abs(number), style)
    if kind.isupper():
        prefix, body = prefix.upper(), body.upper()
    return prefix.encode(), body.encode(), math.isfinite(number)


def _integer(
    value: int, bits: int, positive: str, alternate: bool, digits: int, kind: str
) -> tuple[str, str]:
    prefix = ""
    if kind in "di":
        negative = value >> bits - 1
        prefix, value = ("-", (1 << bits) - value) if negative else (positive, value)
    body = format(value, kind if kind in "oxX" else "d") if value or digits else ""
    body = body.zfill(digits)
    if alternate and kind == "o" and not body.startswith("0"):
        body = "0" + body
    return ("0" + kind if alternate and kind in "xX" and value else prefix), body


def _hexadecimal(number: float, digits: int, alternate: bool) -> str:
    mantissa, exponent = number.hex()[2:].split("p")
    whole, fraction = mantissa.split(".")
    if digits < 0:
        fraction = fraction.rstrip("0")
    else:
        scaled = round(float.fromhex(mantissa) * 16 ** min(digits, 13))
        text = format(scaled, "x").zfill(min(digits, 13) + 1)
        whole, fraction = text[0], text[1:].ljust(digits, "0")
    return f"{whole}{'.' * bool(fraction or alternate)}{fraction}p{exponent}"
