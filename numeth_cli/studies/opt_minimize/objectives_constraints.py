"""Objectives and constraints in standard form: minimise f, subject to c ≤ 0 or c = 0."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from numeth_cli.errors import SpecError, raise_spec_errors, suggest_choices
from numeth_cli.formula import Formula
from numeth_cli.formula.tree import Call
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec

SpecLocation = tuple[str | int, ...]
_MIRRORED_RELATIONS = {"<=": ">=", ">=": "<=", "==": "=="}


@dataclass(frozen=True)
class Objective:
    name: str
    formula: Formula
    sign: int  # -1 to maximise.
    key: SpecLocation

    @cached_property
    def standard_form(self) -> Formula:
        negated = Call("neg", (self.formula.tree,))
        return self.formula if self.sign > 0 else Formula.from_tree(negated)


@dataclass(frozen=True)
class Constraint:
    name: str
    left: Formula
    relation: str  # <=, >= or ==
    right: Formula
    key: SpecLocation

    @property
    def is_equality(self) -> bool:
        return self.relation == "=="

    @property
    def sides(self) -> tuple[Formula, Formula]:
        """The lesser side and the greater side."""
        return (self.right, self.left) if self.relation == ">=" else (self.left, self.right)

    @cached_property
    def standard_form(self) -> Formula:
        return Formula.from_tree(Call("-", tuple(side.tree for side in self.sides)))


@dataclass(frozen=True)
class ObjectivesAndConstraints:
    objectives: tuple[Objective, ...]
    constraints: tuple[Constraint, ...]

    def __iter__(self) -> Iterator[Objective | Constraint]:
        return iter((*self.objectives, *self.constraints))

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(goal.standard_form.names for goal in self))


def parse_goals(spec: MinimizeSpec) -> ObjectivesAndConstraints:
    labeled_formulas = _label_formulas(spec.objectives, "objectives")
    if spec.objective is not None:
        labeled_formulas = [(spec.objective.label, spec.objective, ("objective",))]
    names = [name for name, _, _ in labeled_formulas]
    maximized_names = spec.maximize if isinstance(spec.maximize, list) else names * spec.maximize
    errors = [
        SpecError(
            f"{name!r} is not an objective; write true, or {suggest_choices(name, names)}",
            "maximize",
        )
        for name in maximized_names
        if name not in names
    ]
    if len(set(names)) < len(names):
        errors.append(SpecError("lists the same objective twice", "objectives"))
    errors += [
        SpecError("is a condition: move it to `constraints`, and give a quantity here", key)
        for _, formula, key in labeled_formulas
        if formula.is_condition
    ]
    constraints: list[Constraint] = []
    for name, formula, key in _label_formulas(spec.constraints, "constraints"):
        try:
            constraints += _parse_constraints(name, formula, key)
        except SpecError as error:
            errors.append(error)
    raise_spec_errors(errors)
    objectives = [
        Objective(n, f, -1 if n in maximized_names else 1, key) for n, f, key in labeled_formulas
    ]
    return ObjectivesAndConstraints(tuple(objectives), tuple(constraints))


def _label_formulas(
    formulas: Sequence[Formula] | Mapping[str, Formula], key: str
) -> list[tuple[str, Formula, SpecLocation]]:
    if isinstance(formulas, Mapping):
        return [(name, formula, (key, name)) for name, formula in formulas.items()]
    return [(formula.label, formula, (key, i)) for i, formula in enumerate(formulas)]


def _parse_constraints(name: str, formula: Formula, key: SpecLocation) -> Iterator[Constraint]:
    parts = formula.split_conjunction()
    for index, part in enumerate(parts):
        sides = part.split_comparison()
        if sides is None or sides[1] == "!=":
            hint = "write `a or b` with min or max" if part.is_condition else f"as in {part} <= 0"
            raise SpecError(f"must compare two formulas with <=, >= or ==: {hint}", key)
        left, relation, right = sides
        if relation in "<>":
            relation += "="
        # The right side is reported as the limit, so `1 <= y <= 4` is y >= 1 and y <= 4.
        next_comparison = parts[index + 1].split_comparison() if index + 1 < len(parts) else None
        starts_chain = next_comparison is not None and next_comparison[0].text == right.text
        if right.names and (starts_chain or not left.names):
            left, relation, right = right, _MIRRORED_RELATIONS[relation], left
        label = (
            name if len(parts) == 1 else part.text if name == formula.text else f"{name}: {part}"
        )
        yield Constraint(label, left, relation, right, key)
