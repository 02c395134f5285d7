"""The model of an in-order CPU core, and how it is built from a machine file's figures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from drywarp.errors import Error, suggest
from drywarp.machine.assemble import tree_of
from drywarp.machine.schema import Figure, Model, Record

MAX_UNITS = 32
OPERANDS = ("rs1", "rs2", "rs3")
_FP_OPERATIONS = ("add", "mul", "fma", "div", "sqrt", "minmax", "sign", "compare")
# A class "a_b" is a subclass of "a". `_PARENTS` has the parents that a name does not show.
CLASSES = (
    *("alu", "alu_shift", "nop", "branch", "branch_jump", "csr", "system", "fence"),
    *("mul", "mul_high", "mul_word", "div", "div_word"),
    *("load", "load_narrow", "store", "fload", "fstore", "atomic", "atomic_store"),
    *("fp", "fp_convert", "fp_move", "fp_classify"),
    *(f"fp_{name}{double}" for name in _FP_OPERATIONS for double in ("", "_double")),
)
_PARENTS = {
    **dict.fromkeys(("nop", "branch", "csr", "system"), "alu"),
    **dict.fromkeys(("store", "fload", "atomic"), "load"),
    "fstore": "store",
    "fence": "system",
}


class Use(Record, frozen=True):
    """An instruction holds one of `units`, the first that is free, for `cycles`."""

    units: tuple[str, ...]
    cycles: int


class Timing(Record, frozen=True):
    """The cost of an instruction class. It needs all of its `uses` at once."""

    latency: int
    micro_ops: int = 1
    uses: tuple[Use, ...] = ()


class Core(Model, frozen=True, kw_only=True):
    """An in-order core, as `drywarp schedule` models it."""

    width: int  # micro-ops issued per cycle
    in_order_write_back: bool = False
    units: dict[str, int]  # how many there are of each functional unit
    classes: dict[str, Timing]  # those that the file states, and those that inherit from them
    forwarding: dict[tuple[str, str, int], int]  # cycles saved, by (writer, reader, operand)


def assemble_core(name: str, title: str, figures: dict[str, Figure]) -> Core:
    """Builds a core from a machine file's figures. Raises `Error` if they are inconsistent."""
    tree = tree_of(figures, "issue", "units", "classes", "forwarding")
    stated, units = tree["classes"], {unit: it["count"] for unit, it in tree["units"].items()}
    if "width" not in tree["issue"]:
        raise Error("It lacks issue.width. State that, or inherit from a core.")
    if len(units) > MAX_UNITS:
        raise Error(f"A core has at most {MAX_UNITS} units.")
    for each in stated:
        if each not in CLASSES:
            raise Error(f"There is no instruction class {each!r:.40}. {suggest(each, CLASSES)}")
    if "alu" not in stated:
        raise Error("It lacks classes.alu, which every core needs.")
    classes = {
        each: _timing(each, fields, units) for each in CLASSES if (fields := _fields(each, stated))
    }
    used = {unit for timing in classes.values() for use in timing.uses for unit in use.units}
    if unused := units.keys() - used:
        raise Error(f"No class uses units.{min(unused)}. Use it or drop it.")
    forwarding: dict[tuple[str, str, int], int] = {}
    for path, table in tree["forwarding"].items():
        for key in _forwarding_keys(f"forwarding.{path}", table):
            forwarding[key] = max(forwarding.get(key, 0), table["cycles"])
    return Core(
        name=name,
        title=title,
        width=tree["issue"]["width"],
        in_order_write_back=tree["issue"].get("in_order_write_back", False),
        units=units,
        classes=classes,
        forwarding=forwarding,
    )


def _fields(name: str, stated: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A class's figures over its parent's. Stating `units` drops the parent's `interval`."""
    parent = name.rpartition("_")[0] or _PARENTS.get(name)
    inherited, own = _fields(parent, stated) if parent else {}, stated.get(name, {})
    if "units" in own:
        inherited.pop("interval", None)
    return inherited | own


def _timing(name: str, fields: dict[str, Any], units: dict[str, int]) -> Timing:
    for key in ("latency", "units"):
        if key not in fields:
            raise Error(f"It lacks classes.{name}.{key}.")
    groups = [tuple(unit.strip().lower() for unit in it.split("|")) for it in fields["units"]]
    named = [unit for group in groups for unit in group]
    for unit in named:
        if unit not in units:
            raise Error(
                f"classes.{name}.units names the unknown unit {unit!r:.40}. "
                f"State its count under `units`. {suggest(unit, units)}"
            )
        if named.count(unit) > 1:
            raise Error(f"classes.{name}.units names {unit} twice.")
    interval = fields.get("interval", 1)
    cycles = (interval,) * len(groups) if isinstance(interval, int) else interval
    if len(cycles) != len(groups):
        raise Error(f"classes.{name}.interval must be one number, or one for each of its units.")
    return Timing(fields["latency"], fields.get("micro_ops", 1), tuple(map(Use, groups, cycles)))


def _forwarding_keys(path: str, table: dict[str, Any]) -> Iterator[tuple[str, str, int]]:
    for key in ("from", "to", "cycles"):
        if key not in table:
            raise Error(f"It lacks {path}.{key}.")
    writers = [
        writer for name in table["from"] for writer in _with_subclasses(f"{path}.from", name)
    ]
    for target in table["to"]:
        name, _, operand = target.lower().partition(".")
        if operand and operand not in OPERANDS:
            raise Error(
                f"{path}.to names the operand {operand!r:.40}. {suggest(operand, OPERANDS)}"
            )
        for reader in _with_subclasses(f"{path}.to", name):
            for number in [OPERANDS.index(operand)] if operand else range(len(OPERANDS)):
                yield from ((writer, reader, number) for writer in writers)


def _with_subclasses(path: str, name: str) -> list[str]:
    names = [each for each in CLASSES if f"{each}_".startswith(f"{name.lower()}_")]
    if not names:
        raise Error(f"{path} names the unknown class {name!r:.40}. {suggest(name, CLASSES)}")
    return names
