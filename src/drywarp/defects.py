"""A defect: a bug that a GPU may hide, as the checks report it."""

from __future__ import annotations

from msgspec import Struct

KINDS = {
    "race": "Two accesses to one place, one of them a write, that nothing puts in order",
    "same-value-race": "A race among writes of one value",
    "missing-wait": "Asynchronous work that nothing waits for",
    "uninitialised": "A value from memory that was never written",
    "divergent-barrier": "A barrier that not all threads of the block reach",
    "wrong-mask": "A shuffle, vote or __syncwarp() whose mask does not fit its lanes",
    "out-of-bounds": "An access outside its array",
    "use-after-free": "An access to memory that was freed",
    "double-free": "Freeing memory that is not allocated",
    "leak": "Memory that is never freed",
    "stack-overflow": "A stack that is deeper than a GPU allows",
    "non-finite": "An instruction that makes a NaN or an infinity",
    "fault": "Anything else that ends a launch, such as a deadlock or a failed assertion",
}
Dim3 = tuple[int, int, int]


class Place(Struct, frozen=True, kw_only=True):
    """One side of a defect. A binary with no line information gives only the instruction."""

    file: str | None = None
    line: int | None = None
    source: str | None = None  # the text of that line, or of the instruction
    kernel: str | None = None
    offset: int | None = None  # of the instruction
    block: Dim3 | None = None
    thread: Dim3 | None = None


class Defect(Struct, frozen=True, kw_only=True):
    """All occurrences at one set of lines. `places` starts with that of `file` and `line`."""

    kind: str
    file: str | None
    line: int | None
    message: str
    places: tuple[Place, ...] = ()
    count: int = 1
    is_harmless: bool = False  # it cannot change a result
    is_fatal: bool = False  # the launch ended there

    @classmethod
    def at(cls, kind: str, message: str, *places: Place, is_harmless: bool = False) -> Defect:
        first = places[0] if places else Place()
        return cls(
            kind=kind,
            file=first.file,
            line=first.line,
            message=message,
            places=places,
            is_harmless=is_harmless,
        )

    @property
    def kernel(self) -> str | None:
        return next((it.kernel for it in self.places if it.kernel), None)

    @property
    def key(self) -> object:
        """Defects with one key are reported as one."""
        lines = {(it.file, it.line) if it.file else it.kernel for it in self.places}
        return self.kind, self.is_harmless, frozenset(lines) or self.message

    def as_warning(self) -> str:
        return f"A race: {self.message}" if self.kind == "race" else self.message
