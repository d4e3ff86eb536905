"""Formula trees compiled to array instructions, with reverse-mode automatic differentiation."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from math import pi
from typing import Any

import numpy as np

from numeth_cli.formula.operations import OPERATORS, Operation, get_operation
from numeth_cli.formula.tree import Call, FormulaError, Index, Name, Node, Number, Text

CONSTANTS = {"pi": pi}
_UNROLLED_EXPONENTS = frozenset(range(1, 17))  # repeated squaring beats np.power up to here
MIN_REUSED_BUFFER_SIZE = 2048  # smaller arrays allocate faster than the check costs


@dataclass(frozen=True)
class TapeInstruction:
    operation: Operation
    arguments: tuple[int, ...]
    target: int


class Tape:
    """Instructions for named trees, with constant folding and common subexpression elimination."""

    def __init__(self, trees: Mapping[str, Node]) -> None:
        self._slots_by_key: dict[Hashable, int] = {}
        self._initial_values: list[Any] = []  # by slot: a constant, or None
        self._boolean_slots: set[int] = set()
        self._input_slots: dict[str, int] = {}
        self._instructions: list[TapeInstruction] = []
        self.result_slots: dict[str, int] = {}
        with np.errstate(all="ignore"):
            for name, tree in trees.items():
                self.result_slots[name] = self._compile_node(tree)
        # Liveness analysis: a ufunc may write into a temporary at that temporary's last use.
        temporaries = {op.target for op in self._instructions if _is_ufunc(op)} - set(
            self.result_slots.values()
        )
        aliased = {op.arguments[0] for op in self._instructions if not _is_ufunc(op)}
        last_use = {slot: i for i, op in enumerate(self._instructions) for slot in op.arguments}
        live_slots = {*self.result_slots.values(), *self._input_slots.values()}
        self._dead_slots = [
            [slot for slot in set(op.arguments) - live_slots if last_use[slot] == i]
            for i, op in enumerate(self._instructions)
        ]
        self._reusable_slots = [
            [slot for slot in dead if slot in temporaries and slot not in aliased and _is_ufunc(op)]
            for op, dead in zip(self._instructions, self._dead_slots, strict=True)
        ]

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        slots = self._load_inputs(values)
        with np.errstate(all="ignore"):
            for op, reusable, dead in zip(
                self._instructions, self._reusable_slots, self._dead_slots, strict=True
            ):
                arguments = [slots[slot] for slot in op.arguments]
                if reusable and _can_reuse_buffer(slots[reusable[0]], arguments):
                    slots[op.target] = op.operation.compute(*arguments, out=slots[reusable[0]])
                else:
                    slots[op.target] = op.operation.compute(*arguments)
                for slot in dead:
                    slots[slot] = None
        return {name: slots[slot] for name, slot in self.result_slots.items()}

    def evaluate_partials(
        self, result: str, values: Mapping[str, Any], names: Collection[str]
    ) -> tuple[Any, dict[str, Any]]:
        """Return `result` and its derivative by each of `names`, by reverse accumulation."""
        slots = self._load_inputs(values)
        active = {slot for name, slot in self._input_slots.items() if name in names}
        adjoints: dict[int, Any] = {self.result_slots[result]: 1.0}
        with np.errstate(all="ignore"):
            for op in self._instructions:
                slots[op.target] = op.operation.compute(*[slots[i] for i in op.arguments])
                if not active.isdisjoint(op.arguments):
                    active.add(op.target)
            value = slots[self.result_slots[result]]
            for op in reversed(self._instructions):
                if op.target in adjoints:
                    _propagate_adjoints(op, slots, active, adjoints, np.ndim(value))
        derivatives = {}
        for name in names:
            derivative = adjoints.get(self._input_slots.get(name, -1), 0.0)
            shape = np.broadcast_shapes(np.shape(value), np.shape(values.get(name, 0.0)))
            derivatives[name] = derivative + np.zeros(shape)
        return value, derivatives

    def _load_inputs(self, values: Mapping[str, Any]) -> list[Any]:
        slots = self._initial_values.copy()
        for name, slot in self._input_slots.items():
            if name not in values and name not in CONSTANTS:
                raise FormulaError(f"{name!r} has no value")
            value = np.asarray(values[name] if name in values else CONSTANTS[name])
            slots[slot] = value.astype(float) if value.dtype.kind in "biu" else value
        return slots

    def _allocate_slot(self, key: Hashable, constant: Any = None) -> int:
        if key not in self._slots_by_key:
            self._slots_by_key[key] = len(self._initial_values)
            self._initial_values.append(constant)
        return self._slots_by_key[key]

    def _compile_node(self, node: Node) -> int:
        match node:
            case Number(value):
                return self._allocate_slot(node, np.float64(value))
            case Text(label):
                return self._allocate_slot(node, np.str_(label))
            case Name(name) if name in self.result_slots:
                return self.result_slots[name]
            case Name(name):
                return self._input_slots.setdefault(name, self._allocate_slot(node))
            case Index(name):
                element = Operation(_SubscriptOperator(node.subscript), (None,))
                return self._emit_operation(node, element, self._compile_node(Name(name)))
        assert isinstance(node, Call)
        arguments = [self._compile_node(argument) for argument in node.arguments]
        logical_count = {"and": 2, "or": 2, "not": 1, "where": 1}.get(node.function, 0)
        arguments[logical_count:] = map(self._convert_to_number, arguments[logical_count:])
        exponent = self._initial_values[arguments[1]] if node.function == "^" else None
        if isinstance(exponent, np.float64) and exponent in _UNROLLED_EXPONENTS:
            return self._emit_integer_power(arguments[0], int(exponent))
        return self._emit_operation(
            node.function, get_operation(node.function, len(arguments)), *arguments
        )

    def _convert_to_number(self, slot: int) -> int:
        return self._emit_operator("as number", slot) if slot in self._boolean_slots else slot

    def _emit_integer_power(self, base: int, exponent: int) -> int:
        """By repeated squaring, which is many times faster than a general power."""
        if exponent == 1:
            return base
        square = self._emit_operator("squared", self._emit_integer_power(base, exponent // 2))
        return self._emit_operator("*", square, base) if exponent % 2 else square

    def _emit_operator(self, operator: str, *arguments: int) -> int:
        return self._emit_operation(operator, OPERATORS[operator], *arguments)

    def _emit_operation(self, label: Hashable, operation: Operation, *arguments: int) -> int:
        if (label, arguments) in self._slots_by_key:
            return self._slots_by_key[label, arguments]
        constants = [self._initial_values[slot] for slot in arguments]
        if all(isinstance(constant, np.float64) for constant in constants):
            target = self._allocate_slot(
                (label, arguments), np.asarray(operation.compute(*constants))[()]
            )
        else:
            target = self._allocate_slot((label, arguments))
            self._instructions.append(TapeInstruction(operation, arguments, target))
        if operation.is_boolean:
            self._boolean_slots.add(target)
        return target


@dataclass(frozen=True)
class _SubscriptOperator:
    subscript: int | slice

    def __call__(self, vector: Any) -> Any:
        return vector[self.subscript]


def _is_ufunc(op: TapeInstruction) -> bool:
    return isinstance(op.operation.compute, np.ufunc) and not op.operation.is_boolean


def _can_reuse_buffer(buffer: Any, arguments: list[Any]) -> bool:
    return buffer.size >= MIN_REUSED_BUFFER_SIZE and all(
        argument.dtype == buffer.dtype and argument.shape in ((), buffer.shape)
        for argument in arguments
    )


def _propagate_adjoints(
    op: TapeInstruction,
    slots: list[Any],
    active: set[int],
    adjoints: dict[int, Any],
    point_axes: int,
) -> None:
    """Apply the chain rule: add the instruction's contribution to its arguments' adjoints."""
    adjoint, value = adjoints.pop(op.target), slots[op.target]
    arguments = [slots[slot] for slot in op.arguments]
    for slot, argument, derivative in zip(
        op.arguments, arguments, op.operation.derivatives, strict=True
    ):
        if slot not in active:
            continue
        if isinstance(op.operation.compute, _SubscriptOperator):
            point_shape = np.shape(adjoint)[np.ndim(adjoint) - min(point_axes, np.ndim(adjoint)) :]
            shape = np.broadcast_shapes(argument.shape, point_shape)
            contribution = np.zeros(shape, np.result_type(argument, adjoint))
            contribution[op.operation.compute.subscript] = adjoint
        elif derivative is None:
            continue
        else:
            contribution = adjoint * derivative(value, *arguments)
            if np.isnan(contribution).any():  # the untaken branch of `where` may be NaN
                contribution = np.where(adjoint == 0, 0.0, contribution)
            if np.ndim(value) > max(point_axes, np.ndim(argument)):  # undo broadcasting
                contribution = np.broadcast_to(
                    contribution, np.broadcast(contribution, value).shape
                ).sum(axis=0)
        adjoints[slot] = adjoints[slot] + contribution if slot in adjoints else contribution
