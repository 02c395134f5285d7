"""Finds which arguments a kernel may write, and whose contents decide addresses and branches.

The analysis reads Triton's IR, where every pointer leads back to an argument. It is conservative:
it may name too many arguments.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

from triton._C.libtriton import ir

_LOADS = re.compile(r"tt\.(load|descriptor_(load|gather))")
_STORES = re.compile(r"tt\.(store|descriptor_(store|reduce|scatter))")
_ATOMICS = re.compile(r"tt\.atomic_\w+")
_TERMINATORS = re.compile(r"scf\.(yield|condition)|tt\.\w+\.return")
_OPAQUE = re.compile(r"tt\.(call|elementwise_inline_asm|extern_elementwise)")
# These may compile to code whose branches or shared-memory addresses depend on the operands.
_DATA_DEPENDENT = re.compile(
    r"tt\.(precise_\w+|histogram|assert|print)|math\.(sin|cos|erf|log)|arith\.remf|cf\.\w+"
)
_DIVISIONS = re.compile(r"arith\.(div|rem)\w+")
_OPAQUE_LOADS = -1  # stands for the values that are loaded inside a call or inline assembly
_CONTROL_OPERANDS = {
    "scf.for": slice(3),
    "scf.if": slice(1),
    "scf.condition": slice(1),
    "tt.gather": slice(1, 2),
}


class Accesses(NamedTuple):
    """Sets of a compiled kernel's parameters, by number."""

    written: frozenset[int]
    control_inputs: frozenset[int]  # their contents reach an address, a mask or a branch
    updated: frozenset[int]  # both read and written
    addresses: frozenset[int]  # integers, or arrays of them, that are cast to pointers


def find_accesses(ttir: str | None, parameters: int) -> Accesses:
    """Analyses the IR in the file `ttir`. Without one, as for Gluon, it assumes the worst."""
    everything = frozenset(range(parameters))
    unknown = Accesses(everything, everything, frozenset(), frozenset())
    if ttir is None:
        return unknown
    context = ir.context()
    ir.load_dialects(context)
    module = ir.parse_mlir_module(ttir, context)
    module.context = context
    function = module.get_function(module.get_entry_func_name())
    arguments = [function.args(number).id() for number in range(function.get_num_args())]
    if len(arguments) != parameters:
        return unknown
    flow = _DataFlow(arguments)
    module.walk(flow.add)
    return flow.accesses()


class _Store(NamedTuple):
    pointer: int
    values: Sequence[int]


class _DataFlow:
    """The graph of a kernel's SSA values, each known by its id."""

    def __init__(self, arguments: list[int]) -> None:
        self._argument_numbers = {value: number for number, value in enumerate(arguments)}
        self._sources: dict[int, list[int]] = defaultdict(list)  # operands; loads end a chain
        self._loaded_from: dict[int, list[int]] = defaultdict(list)  # a value's pointers
        self._stores: list[_Store] = []
        self._control_values: list[int] = []
        self._casts: list[int] = []  # pointers made of integers
        self._block_arguments: dict[int, dict[int, list[int]]] = defaultdict(dict)  # by region
        self._yields: dict[int, list[list[int]]] = defaultdict(list)  # by region

    def add(self, op: Any) -> None:
        """Adds an operation to the graph. Those in its regions must have been added already."""
        name = op.get_name()
        operands = [op.get_operand(number).id() for number in range(op.get_num_operands())]
        results = [op.get_result(number).id() for number in range(op.get_num_results())]
        kind = str(op.get_result(0).get_type()) if results else ""
        if (block := op.get_block()) is not None:
            region = block.get_parent().id()
            arguments = (block.get_argument(number) for number in range(block.get_num_arguments()))
            self._block_arguments[region].setdefault(block.id(), [it.id() for it in arguments])
            if _TERMINATORS.fullmatch(name) or name.startswith("cf."):
                self._yields[region].append(operands)

        self._control_values += operands[_CONTROL_OPERANDS.get(name, slice(0))]
        if _DATA_DEPENDENT.fullmatch(name) or (_DIVISIONS.fullmatch(name) and "64" in kind[-4:]):
            self._control_values += operands
        if name == "tt.int_to_ptr" or (name == "tt.load" and "ptr<" in kind):
            self._casts += results
        if op.get_num_regions():
            self._join_regions(op, operands, results)
        elif not self._add_access(name, operands, results):
            for result in results:
                self._sources[result] += operands

    def _add_access(self, name: str, operands: list[int], results: list[int]) -> bool:
        """Records the operation if it may touch memory, and returns whether it did."""
        if _OPAQUE.fullmatch(name):
            pointers, stored = operands, operands
            self._control_values += [*operands, _OPAQUE_LOADS]
            self._loaded_from[_OPAQUE_LOADS] += pointers
            for result in results:
                self._sources[result] += operands
        elif _LOADS.fullmatch(name):
            pointers, stored = operands[:1], []
            self._control_values += operands
        elif _STORES.fullmatch(name) or _ATOMICS.fullmatch(name):
            place = len(operands) - 1 if name.endswith(("scatter", "cas")) else 1
            pointers, stored = operands[:1], [operands[place]]
            self._control_values += operands[:place] + operands[place + 1 :]
        else:
            return False
        for result in results:
            self._loaded_from[result] += pointers
        self._stores += [_Store(pointer, stored) for pointer in pointers if stored]
        return True

    def _join_regions(self, op: Any, operands: list[int], results: list[int]) -> None:
        """Links the values that enter and leave a loop, a condition, a reduction or a function."""
        regions = [op.get_region(number).id() for number in range(op.get_num_regions())]
        given = [operands, *(values for it in regions for values in self._yields[it])]
        taken = [results, *(args for it in regions for args in self._block_arguments[it].values())]
        # The values that a loop or a condition carries match by position, from the end.
        is_structured = op.get_name().startswith("scf.")
        for sources, values in product(given, taken):
            aligned = zip(reversed(sources), reversed(values), strict=False)
            for source, value in aligned if is_structured else product(sources, values):
                if value not in self._argument_numbers:
                    self._sources[value].append(source)

    def accesses(self) -> Accesses:
        targets = [self._arguments_of([store.pointer]) for store in self._stores]
        written = frozenset().union(*targets)
        roots, inputs = list(self._control_values), None
        # A value that is stored to a control input is a control value too: iterate to a fixpoint.
        while inputs != (inputs := self._arguments_of(self._load_pointers(roots))):
            for store, arguments in zip(self._stores, targets, strict=True):
                if arguments & inputs:
                    roots += store.values
        read = self._arguments_of(self._load_pointers(self._loaded_from))
        return Accesses(written, inputs, read & written, self._arguments_of(self._casts))

    def _backward_slice(self, values: Iterable[int]) -> set[int]:
        """Returns the values and all those that they are computed from."""
        found, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self._sources.get(value, ())
        return found

    def _load_pointers(self, values: Iterable[int]) -> set[int]:
        """Returns the pointers of the loads that the values are computed from."""
        return {
            it for value in self._backward_slice(values) for it in self._loaded_from.get(value, ())
        }

    def _arguments_of(self, pointers: Iterable[int]) -> frozenset[int]:
        """Returns the arguments that pointers come from. One loaded from a table gives that."""
        found: set[int] = set()
        pending = set(pointers)
        while pending:
            found |= self._backward_slice(pending)
            pending = self._load_pointers(found.intersection(self._casts)) - found
        return frozenset(
            self._argument_numbers[value] for value in found & self._argument_numbers.keys()
        )
