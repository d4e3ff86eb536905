"""The objectives and constraints of a batch of designs, from one model run per design."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from numeth_cli.arrays import Array, Batch, Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula, FormulaChain
from numeth_cli.formula.shapes import Shape
from numeth_cli.formula.tree import Call, Name
from numeth_cli.studies.opt_minimize.objectives_constraints import ObjectivesAndConstraints
from numeth_cli.studies.opt_minimize.variables import DesignVariables

Model = Callable[[Batch], Mapping[str, Array]]

_MAX_CACHE_SIZE = 200_000
# A name in a spec has no backtick, so none can clash with these.
_RESULT, _WEIGHTS = "`result", "`weights"


def infer_goal_widths(
    goals: ObjectivesAndConstraints, rows: Sequence[Formula], shapes: Mapping[str, Shape]
) -> list[int | None]:
    """Return each goal's length, or None if it is unknown before a run. Raises SpecError."""
    widths: list[int | None] = []
    for i, (goal, row) in enumerate(zip(goals, rows, strict=True)):
        shape = row.check_shape(shapes, goal.key)
        if i < len(goals.objectives):
            if shape:
                raise SpecError("is a vector: reduce it with sum, min or max", goal.key)
            shape = ()
        widths.append(None if shape is None else shape[0] if shape else 1)
    return widths


def get_batch_shapes(batch: Mapping[str, Any]) -> dict[str, Shape]:
    return {name: np.shape(values)[:-1] for name, values in batch.items()}


def stack_columns(rows: Sequence[Any], point_count: int) -> Matrix:
    """Stack goals of shape (..., n) into a matrix (n, m)."""
    blocks = [np.broadcast_to(row, (*np.shape(row)[:-1], point_count)) for row in rows]
    return np.vstack(blocks).T + 0.0


class DeterministicResponses:
    """Maps designs (n, d) to goals (n, m). `formulas` is None for a black-box model."""

    def __init__(
        self,
        variables: DesignVariables,
        goals: ObjectivesAndConstraints,
        model: Model,
        formulas: FormulaChain | None,
        widths: list[int | None],
    ) -> None:
        self.variables, self.goals, self.widths = variables, goals, widths
        self._model, self.formulas = model, formulas
        self._rows = FormulaChain({f"{i}": goal.standard_form for i, goal in enumerate(goals)})
        self._output_cache: dict[bytes, tuple[Mapping[str, Array], int]] = {}
        self._is_checked = formulas is not None
        self._chains: list[FormulaChain] = []

    def __call__(self, points: Matrix) -> Matrix:
        batch = self.variables.to_batch(points)
        outputs = self._run_model(points, batch)
        scope = {**batch, **outputs}
        if self.formulas is not None:
            return stack_columns(list(self._rows(scope).values()), len(points))
        failed = np.all([np.isnan(y).reshape(-1, len(points)).all(0) for y in outputs.values()], 0)
        if failed.all() and None not in self.widths:
            return np.full((len(points), sum(width or 1 for width in self.widths)), np.nan)
        self._validate_shapes_once(scope)
        values = stack_columns(list(self._rows(scope).values()), len(points))
        return np.where(failed[:, None], np.nan, values)

    def evaluate_formulas(self, points: Matrix) -> Matrix:
        """Return the goals (n, m) without counting evaluations, for contour plots."""
        assert self.formulas is not None
        batch = self.variables.to_batch(points)
        goals = self._rows({**batch, **self.formulas(batch)})
        return stack_columns(list(goals.values()), len(points))

    def evaluate_outputs(self, x: Vector) -> dict[str, Array]:
        """The model's outputs at one design, each with a last axis of length one."""
        batch = self.variables.to_batch(x[None])
        if self.formulas is None:
            return dict(self._run_model(x[None], batch))
        values = self.formulas(batch).items()
        return {name: np.atleast_1d(y) + 0.0 for name, y in values if not name.startswith("_")}

    def stack_output_columns(self, names: Collection[str], points: Matrix) -> Matrix:
        """Return the outputs among `names` as a matrix (n, columns)."""
        runs = [self.evaluate_outputs(x) for x in points]
        rows = [[y.ravel() for name, y in run.items() if name in names] for run in runs]
        return np.array([np.concatenate([[], *row]) for row in rows])

    def compute_jacobian(self, points: Matrix) -> Array:
        """Return exact derivatives (n, m, d), by reverse-mode differentiation of each goal."""
        assert self.formulas is not None
        if not self._chains:
            weighted = [Call("*", (Name(_WEIGHTS), goal.standard_form.tree)) for goal in self.goals]
            self._chains = [
                FormulaChain({**self.formulas, _RESULT: Formula("", Call("sum", (tree,)))})
                for tree in weighted
            ]
        space, n = self.variables.space, len(points)
        names = [name for name in self.variables.input_names if self._is_continuous(name)]
        batches: dict[int, dict[str, Array]] = {}
        blocks = []
        for chain, width in zip(self._chains, self.widths, strict=True):
            assert width is not None
            if width not in batches:
                # Each element of a vector goal gets its own copy of the points and a unit weight.
                batches[width] = self.variables.to_batch(np.repeat(points, width, axis=0))
                batches[width][_WEIGHTS] = np.tile(np.eye(width), n)
            partials = chain.evaluate_partials(_RESULT, batches[width], names)[1]
            block = np.zeros((n * width, space.dimension))
            for name in names:
                block[:, space.get_columns(name)] = np.atleast_2d(partials[name]).T
            blocks.append(block.reshape(n, width, -1))
        transform_slopes = self.variables.differentiate_transform(points)[:, None]
        with np.errstate(invalid="ignore"):
            return np.concatenate(blocks, axis=1) * transform_slopes

    def _is_continuous(self, name: str) -> bool:
        return not self.variables.domain.is_integer[self.variables.space.get_columns(name)[0]]

    def _run_model(self, points: Matrix, batch: Batch) -> Mapping[str, Array]:
        if self.formulas is not None or np.iscomplexobj(points):
            return self._model(batch)
        if len(points) == 1 and (cached := self._output_cache.get(points[0].tobytes())):
            return {name: values[..., cached[1], None] for name, values in cached[0].items()}
        outputs = self._model(batch)
        if len(self._output_cache) > _MAX_CACHE_SIZE:
            self._output_cache.clear()
        self._output_cache.update({x.tobytes(): (outputs, i) for i, x in enumerate(points)})
        return outputs

    def _validate_shapes_once(self, scope: Mapping[str, Any]) -> None:
        if not self._is_checked:
            rows = [goal.standard_form for goal in self.goals]
            self.widths = infer_goal_widths(self.goals, rows, get_batch_shapes(scope))
            self._is_checked = True
