"""Pullback of a grid with moving breakpoints to a fixed grid with varying coefficients.

Between breakpoints each axis is scaled by a factor s, so volumes scale by Πs and the conductivity
along that axis by Πs/s². The result is exact, and affine in functions of the parameters.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from numeth_cli.algorithms.fem.core.coefficients import VariableValues
from numeth_cli.algorithms.fem.core.terms import AXES, WeakFormTerm
from numeth_cli.algorithms.fem.heat.functionals import OutputDefinition
from numeth_cli.algorithms.fem.heat.simulation import SimulationCase
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.simplices import Mask, compute_centroids
from numeth_cli.algorithms.fem.reduced.affine import NotAffineError
from numeth_cli.arrays import Array, Indices, Vector
from numeth_cli.formula import Call, Formula, Name, Node, Number
from numeth_cli.formula.tree import transform_tree

Breakpoints = Mapping[int, Sequence[Formula]]  # of each axis that moves
_POINT_TOLERANCE = 1e-13  # relative, for an output point that moves with the grid


@dataclass(frozen=True)
class _StretchedBox:
    """Cells or facets between the same breakpoints."""

    cells: Mask | None
    facets: Indices | None
    stretches: dict[int, Node]  # along each moving axis that they extend in
    positions: dict[Node, Node]  # each true coordinate, in terms of the fixed grid's
    axisymmetric: bool

    def transform_formula(self, formula: Formula, derivative_axis: int | None = None) -> Formula:
        tree = transform_tree(formula.tree, self.positions.get)
        for axis, stretch in self.stretches.items():
            tree = Call("/" if axis == derivative_axis else "*", (tree, stretch))
        if self.axisymmetric and (radius := Name(AXES[0])) in self.positions:
            # The measure holds the fixed grid's radius, which this replaces by the true one.
            tree = Call("*", (tree, Call("/", (self.positions[radius], radius))))
        return Formula.from_tree(tree)


class GeometricPullback:
    def __init__(
        self, case: SimulationCase, breakpoints: Breakpoints, varying: frozenset[str]
    ) -> None:
        assert isinstance(case.problem.mesh, Grid)
        self._case, self._grid, self._breakpoints = case, case.problem.mesh, breakpoints
        self._varying = varying
        self._nominal: dict[int, Vector] = {
            axis: np.array([f(case.problem.parameters) for f in formulas], dtype=float)
            for axis, formulas in breakpoints.items()
        }

    def is_valid_at(
        self,
        regions: Iterable[Formula],
        boundaries: Iterable[Formula],
        values: VariableValues,
        nominal: VariableValues,
    ) -> Mask:
        """Return, for each point of `values`, whether selections and probes move with the grid."""
        grid, dim = self._grid, self._grid.dim
        ends = {
            axis: np.array(np.broadcast_arrays(*(f(values) for f in formulas)), dtype=float)
            for axis, formulas in self._breakpoints.items()
        }
        is_valid = np.all([(np.diff(b, axis=0) > 0).all(axis=0) for b in ends.values()], axis=0)
        if self._case.problem.axisymmetric and 0 in ends:  # contact with the axis must not change
            is_valid = is_valid & (np.sign(ends[0][0]) == np.sign(self._nominal[0][0]))

        def map_coordinate(axis: int, x: Array) -> Array:
            """With a last axis of length one, which becomes that of the values."""
            if axis not in ends:
                return x
            fixed = self._nominal[axis]
            i = np.searchsorted(fixed[1:-1], x[..., 0])
            fraction = ((x[..., 0] - fixed[i]) / (fixed[i + 1] - fixed[i]))[..., None]
            return (1 - fraction) * ends[axis][i] + fraction * ends[axis][i + 1]

        def reduce_all(is_same: Array) -> Mask:
            return np.all(is_same, axis=tuple(range(np.ndim(is_same) - 1)))

        centres = grid.map_barycentric_point(np.full(dim + 1, 1 / (dim + 1)))
        midpoints = list(compute_centroids(grid.get_coordinates(grid.exterior_facets)))
        for conditions, points in ((regions, centres), (boundaries, midpoints)):
            for condition in conditions:
                fixed = {AXES[a]: x[..., None] for a, x in enumerate(points)}
                mapped = {name: map_coordinate(a, x) for a, (name, x) in enumerate(fixed.items())}
                is_same = condition({**values, **mapped}) == condition({**nominal, **fixed})
                is_valid = is_valid & reduce_all(is_same)
        for output in self._case.outputs.values():
            for axis, formula in enumerate(output.point):
                expected = map_coordinate(axis, np.atleast_1d(formula(nominal)))
                is_same = np.isclose(formula(values), expected, rtol=_POINT_TOLERANCE, atol=0)
                is_valid = is_valid & reduce_all(is_same)
        return is_valid

    def build_reference_case(self) -> SimulationCase:
        problem = self._case.problem
        terms = [part for term in problem.terms for part in self._transform_term(term)]
        fixed = [
            replace(condition, value=self._substitute_coordinates(condition.value))
            for condition in problem.dirichlet_conditions
        ]
        outputs = {k: self._transform_output(v) for k, v in self._case.outputs.items()}
        problem = replace(problem, terms=terms, dirichlet_conditions=fixed)
        return replace(self._case, problem=problem, outputs=outputs)

    def _build_segment_map(self, axis: int, segment: int) -> tuple[Node, Node]:
        """Return a segment's scale factor and its physical coordinate."""
        start, end = (formula.tree for formula in self._breakpoints[axis][segment : segment + 2])
        first, last = self._nominal[axis][segment : segment + 2].tolist()
        stretch = Call("/", (Call("-", (end, start)), Number(last - first)))
        offset = Call("-", (Name(AXES[axis]), Number(first)))
        return stretch, Call("+", (start, Call("*", (stretch, offset))))

    def _substitute_coordinates(self, formula: Formula) -> Formula:
        """Rewrite a formula of the physical coordinates in the reference coordinates."""
        positions: dict[Node, Node] = {}
        for axis, nominal in self._nominal.items():
            x, position = Name(AXES[axis]), self._build_segment_map(axis, 0)[1]
            for segment in range(1, nominal.size - 1):
                is_beyond = Call(">", (x, Number(float(nominal[segment]))))
                segment_position = self._build_segment_map(axis, segment)[1]
                position = Call("where", (is_beyond, segment_position, position))
            positions[x] = position
        return Formula.from_tree(transform_tree(formula.tree, positions.get))

    def _iter_boxes(self, cells: Mask | None, facets: Indices | None) -> Iterator[_StretchedBox]:
        grid = self._grid
        corners = grid.get_coordinates(grid.cells if facets is None else facets)
        midpoints, is_flat = corners.mean(axis=1), np.ptp(corners, axis=1) == 0
        # Along each moving axis: the segment, and whether the facet lies across it.
        choices = [
            list(product([a], range(b.size - 1), (False, True))) for a, b in self._nominal.items()
        ]
        segments = {a: np.searchsorted(b[1:-1], midpoints[a]) for a, b in self._nominal.items()}
        for choice in product(*choices):
            mask = np.ones(midpoints.shape[1], dtype=bool) if cells is None else cells.copy()
            stretches: dict[int, Node] = {}
            positions: dict[Node, Node] = {}
            for axis, segment, is_normal in choice:
                mask &= (segments[axis] == segment) & (is_flat[axis] == is_normal)
                stretch, positions[Name(AXES[axis])] = self._build_segment_map(axis, segment)
                stretches |= {} if is_normal else {axis: stretch}
            if mask.any():
                box_cells = mask if facets is None else None
                box_facets = None if facets is None else facets[:, mask]
                axisymmetric = self._case.problem.axisymmetric
                yield _StretchedBox(box_cells, box_facets, stretches, positions, axisymmetric)

    def _transform_term(self, term: WeakFormTerm) -> Iterator[WeakFormTerm]:
        if len(term.entries) > 1:
            raise NotAffineError
        ((component, formula),) = term.entries.items()
        axes = range(self._grid.dim) if component is None else component[:1]
        for box in self._iter_boxes(term.cells, term.facets):
            for axis in axes if term.role == "stiffness" else [None]:
                scaled = box.transform_formula(formula, axis)
                bounds = [replace(bound, formula=scaled) for bound in term.bounds]
                entries = {None if axis is None else (axis, axis): scaled}
                yield WeakFormTerm(term.role, entries, term.key, box.cells, box.facets, bounds)

    def _transform_output(self, output: OutputDefinition) -> OutputDefinition:
        if output.kind == "point":
            parameters = self._case.problem.parameters
            nominal: dict[Node, Node] = {
                Name(k): Number(v) for k, v in parameters.items() if k in self._varying
            }
            point = [Formula.from_tree(transform_tree(f.tree, nominal.get)) for f in output.point]
            return replace(output, point=point)
        if output.kind not in ("mean", "integral"):
            return output
        return replace(output, density=list(self._transform_term(output.build_unit_load())))
