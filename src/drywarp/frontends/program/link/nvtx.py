"""The NVTX calls that reach drywarp, and where NVTX's tables for tools have them."""

from __future__ import annotations

from pathlib import Path

LIBRARY = "libdrywarp-nvtx.so"
_CORE, _DOMAINS = 1, 5  # NVTX's modules
_FORMS = "Ex", "A", "W"  # of a message: in attributes, as `char`, and as `wchar_t`
_RUNS = {  # calls with consecutive numbers, by their module and their first number
    (_CORE, 1): [*(f"{call}{form}" for call in ("Mark", "RangeStart") for form in _FORMS)],
    (_CORE, 7): ["RangeEnd", *(f"RangePush{form}" for form in _FORMS), "RangePop"],
    (_DOMAINS, 1): ["MarkEx", "RangeStartEx", "RangeEnd", "RangePushEx", "RangePop"],
    (_DOMAINS, 10): ["RegisterStringA", "RegisterStringW", "CreateA", "CreateW"],
}
CALLS = {
    f"nvtx{'Domain' * (module == _DOMAINS)}{name}": (module, number)
    for (module, first), names in _RUNS.items()
    for number, name in enumerate(names, first)
}
# None has more than two arguments, and each of those is a word.
PROTOTYPES = "".join(f"unsigned long {name}(unsigned long, unsigned long);\n" for name in CALLS)


def library_source() -> str:
    calls = " ".join(f"X({module}, {number}, {name})" for name, (module, number) in CALLS.items())
    return f"#define CALLS(X) {calls}\n{Path(__file__).with_suffix('.c').read_text()}"
