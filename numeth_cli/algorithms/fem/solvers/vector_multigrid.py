"""Multigrid-preconditioned conjugate gradients for vector fields with rigid-body motions.

Quadratic elements are smoothed without a matrix and coarsened to linear ones. Those are coarsened
geometrically on a grid, and by smoothed aggregation otherwise. Flat cells and strong contrasts
slow that down, so Cholesky factorisation then takes over the linear level, and at last the whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import bsr_array, csr_array, diags_array, kron

from numeth_cli.algorithms.fem.core.matrix_free import IsotropicOperator
from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.point_location import compute_barycentric
from numeth_cli.algorithms.fem.mesh.simplices import Mask, UnstructuredMesh
from numeth_cli.algorithms.fem.solvers.algebraic_multigrid import (
    build_block_aggregation,
    compute_galerkin_product,
)
from numeth_cli.algorithms.fem.solvers.geometric_multigrid import select_coarse_nodes
from numeth_cli.algorithms.fem.solvers.krylov import (
    MAX_FINAL_ITERATION_COUNT,
    FallbackSolver,
    Preconditioner,
    SolverStage,
    compute_dot,
)
from numeth_cli.algorithms.fem.solvers.multifrontal import CholeskyFactorization, NestedDissection
from numeth_cli.algorithms.fem.solvers.multigrid import (
    MultigridLevel,
    VCycle,
    build_chebyshev_level,
    convert_to_float32,
    estimate_spectral_radius,
    factorize_coarsest,
)
from numeth_cli.algorithms.numerics.threads import run_concurrently
from numeth_cli.arrays import Array, Indices, Matrix, Vector
from numeth_cli.errors import RunError, require_memory
from numeth_cli.resource_limits import get_memory_limit

TOLERANCE = 1e-9  # of the error's energy norm, relative to the solution's
_MAX_TRUE_ERROR = 1e-3  # the same, from the recomputed residual, which round-off limits
_MAX_MULTIGRID_ITERATION_COUNT = 60  # before the next preconditioner is considered
_MAX_CHOLESKY_ITERATION_COUNT = 30
_ITERATION_FLOP_COUNT = 15_000  # of a factorisation, in the time of one iteration on one unknown
_BYTES_PER_FACTOR_ENTRY = 10  # including the assembled matrix
_MAX_MEMORY_FRACTION = 0.5
_MAX_COARSE_SIZE = 3000  # unknowns
_MAX_COARSENING_RATIO = 0.7  # of consecutive level sizes
_REGULARIZATION = 1e-13  # of the diagonal, which makes a free body's matrix definite
_SINGULAR_MESSAGE = (
    "the stiffness matrix is singular or too ill-conditioned to solve. Check that no part of the "
    "body hangs on a single node or edge, and refine very flat cells"
)


@dataclass(frozen=True)
class ConstrainedOperator:
    """An operator on flat vectors that are zero at the `fixed` indices."""

    operator: IsotropicOperator
    fixed: Indices

    def __matmul__(self, u: Array) -> Array:
        product = self.operator.multiply(u.reshape(self.operator.shape)).ravel()
        product[self.fixed] = 0
        return product


class VectorMultigridSolver(FallbackSolver):
    """Solves K u = b for fields (component, node) that are zero where `is_fixed`."""

    backward_error = 0.0  # of the last solve, in the maximum norm

    def __init__(
        self, stiffness: IsotropicOperator, is_fixed: Mask, *, direct: bool = False
    ) -> None:
        self._stiffness, self._is_free = stiffness, ~is_fixed
        matrix = ConstrainedOperator(stiffness, np.flatnonzero(is_fixed))
        stages = _StageBuilder(stiffness, self._is_free).iter_stages(direct=direct)
        super().__init__(matrix, stages, _SINGULAR_MESSAGE)

    def solve(self, b: Array, tolerance: float = TOLERANCE) -> Array:
        load = (b * self._is_free).ravel()
        u = self.run_iterations(load, tolerance)
        residual = load - self.matrix @ u
        error = compute_dot(residual, self.stage.precondition(residual))
        if not abs(error) <= max(tolerance, _MAX_TRUE_ERROR) ** 2 * compute_dot(load, u):
            raise RunError(_SINGULAR_MESSAGE)
        scale = self._stiffness.diagonal.max() * np.abs(u).max() + np.abs(load).max()
        self.backward_error = float(np.abs(residual).max() / scale) if scale else 0.0
        return u.reshape(b.shape)


class _StageBuilder:
    """Separate from the solver, as a reference cycle would keep replaced solvers in memory."""

    def __init__(self, stiffness: IsotropicOperator, is_free: Mask) -> None:
        self._stiffness, self._is_free = stiffness, is_free

    def iter_stages(self, *, direct: bool) -> Iterator[SolverStage]:
        stiffness, space, mesh = self._stiffness, self._stiffness.space, self._stiffness.space.mesh
        stage = None
        if not direct:
            cycle = self._build_cycle()
            kind = "geometric" if isinstance(mesh, Grid) else "algebraic"
            yield (stage := SolverStage(f"{kind} multigrid", cycle, _MAX_MULTIGRID_ITERATION_COUNT))
            if space.degree == 2:
                dissection = NestedDissection(mesh, mesh.cells, mesh.dim)
                yield from self._iter_before_factorization(stage, dissection)
                factors = CholeskyFactorization(
                    cycle.scale * self._assemble_linear_matrix(), dissection
                )
                two_level = VCycle(cycle.levels[:1], factors.solve, cycle.scale)
                yield (stage := replace(stage, name="two-level Cholesky", precondition=two_level))
        dissection = NestedDissection(mesh, space.cell_dofs, mesh.dim)
        yield from self._iter_before_factorization(stage, dissection)
        matrix = _constrain_matrix(stiffness.assemble_matrix(), self._is_free)
        solve_factors = CholeskyFactorization(matrix.tocsr(), dissection).solve

        def apply_factors(b: Vector) -> Vector:
            x = solve_factors(b.reshape(mesh.dim, -1).T.ravel())
            return x.reshape(-1, mesh.dim).T.ravel()

        yield SolverStage("sparse Cholesky", apply_factors, _MAX_CHOLESKY_ITERATION_COUNT)

    def _iter_before_factorization(
        self, stage: SolverStage | None, dissection: NestedDissection
    ) -> Iterator[SolverStage]:
        """Keep iterating for as long as factorising would take, which at most doubles the time."""
        byte_count = _BYTES_PER_FACTOR_ENTRY * dissection.entry_count
        count = int(dissection.flop_count / (_ITERATION_FLOP_COUNT * self._is_free.size))
        if byte_count > _MAX_MEMORY_FRACTION * get_memory_limit():
            count = max(count, MAX_FINAL_ITERATION_COUNT)
        if count > 2 * _MAX_MULTIGRID_ITERATION_COUNT and stage is not None:
            yield replace(stage, max_iterations=count)
        require_memory(byte_count, "factorising the stiffness matrix", "mesh")

    def _build_cycle(self) -> VCycle:
        stiffness, size = self._stiffness, self._is_free.size
        matrix, diagonal = run_concurrently(
            self._assemble_linear_matrix, lambda: stiffness.diagonal, size
        )
        scale = 1 / float(diagonal.max())
        coarse, finest = run_concurrently(
            partial(self._build_coarse_levels, matrix, scale),
            partial(self._build_finest_level, scale),
            size,
        )
        levels, solve_coarsest = coarse
        return VCycle([finest, *levels], solve_coarsest, scale)

    def _assemble_linear_matrix(self) -> csr_array:
        is_free = self._is_free[:, self._stiffness.vertex_dofs]
        return _constrain_matrix(self._stiffness.assemble_linear_matrix(), is_free).tocsr()

    def _build_finest_level(self, scale: float) -> MultigridLevel:
        stiffness = self._stiffness
        single = ConstrainedOperator(stiffness.to_float32(scale), np.flatnonzero(~self._is_free))
        inverse_diagonal = (self._is_free / (scale * stiffness.diagonal)).ravel()
        weights = inverse_diagonal / estimate_spectral_radius(single, inverse_diagonal)
        return build_chebyshev_level(
            single, weights, _build_linear_prolongation(stiffness, self._is_free)
        )

    def _build_coarse_levels(
        self, coarsest: csr_array, scale: float
    ) -> tuple[list[MultigridLevel], Preconditioner]:
        mesh, levels = self._stiffness.space.mesh, []
        is_free = self._is_free[:, self._stiffness.vertex_dofs]
        coarsen = (
            _GridCoarsener(mesh, is_free)
            if isinstance(mesh, Grid)
            else _Aggregator(mesh.points, is_free)
        )
        while coarsest.shape[0] > _MAX_COARSE_SIZE:
            level_matrix, inverse_diagonal = (
                convert_to_float32(coarsest, scale),
                1 / (scale * coarsest.diagonal()),
            )
            weights = inverse_diagonal / estimate_spectral_radius(level_matrix, inverse_diagonal)
            prolongation, coarse = coarsen(coarsest, scale * weights)
            if not 0 < coarse.shape[0] < _MAX_COARSENING_RATIO * coarsest.shape[0]:
                break
            levels.append(build_chebyshev_level(level_matrix, weights, prolongation))
            coarsest = coarse
        coarsest = coarsest + diags_array(_REGULARIZATION * coarsest.diagonal())
        return levels, factorize_coarsest(coarsest, scale)


def _constrain_matrix(matrix: bsr_array, is_free: Mask) -> bsr_array:
    """Decouple the fixed unknowns and regularise the diagonal, in place."""
    rows = np.repeat(np.arange(is_free.shape[1]), np.diff(matrix.indptr))
    diagonal, is_open = matrix.diagonal().reshape(-1, len(is_free)), is_free.all(axis=0)
    blocks = np.flatnonzero(~(is_open[rows] & is_open[matrix.indices]))
    matrix.data[blocks] *= (
        is_free.T[rows[blocks], :, None] & is_free.T[matrix.indices[blocks], None]
    )
    np.einsum("bii->bi", matrix.data)[rows == matrix.indices] = (1 + _REGULARIZATION) * diagonal
    return matrix


def _build_linear_prolongation(stiffness: IsotropicOperator, is_free: Mask) -> csr_array:
    """Return the interpolation of linear fields (vertex, component) at (component, node).

    A curved edge's node is extrapolated from a straight cell, so that rotations stay exact.
    """
    space, (dim, count), mesh = stiffness.space, stiffness.shape, stiffness.space.mesh
    vertices, weights = space.parents.T, np.full((count, 2), 0.5)
    if mesh.curvature is not None:
        cells = mesh.curvature.find_curved_simplices(mesh.cells)
        nodes, first = np.unique(space.cell_dofs[dim + 1 :, cells], return_index=True)
        owners = cells[first % cells.size]
        straight = UnstructuredMesh(mesh.points, mesh.cells, {}, {})
        vertices, weights = (np.pad(a, ((0, 0), (0, dim - 1))) for a in (vertices, weights))
        is_curved = mesh.curvature.find_offsets(*space.parents[:, nodes]).any(axis=0)
        nodes, owners = nodes[is_curved], owners[is_curved]
        vertices[nodes] = mesh.cells[:, owners].T
        weights[nodes] = compute_barycentric(straight, owners, space.get_coordinates(nodes))[0]
    columns = dim * vertices.astype(np.int32) + np.arange(dim, dtype=np.int32)[:, None, None]
    is_coarse_free = is_free[:, stiffness.vertex_dofs].T.ravel()
    values = weights.astype(np.float32) * (is_free[:, :, None] & is_coarse_free[columns])
    starts = np.arange(0, values.size + 1, weights.shape[1], dtype=np.int32)
    prolongation = csr_array(
        (values.ravel(), columns.ravel(), starts), (dim * count, is_coarse_free.size)
    )
    prolongation.eliminate_zeros()
    return prolongation


class _GridCoarsener:
    """Each call returns the next multilinear prolongation and coarse matrix."""

    def __init__(self, grid: Grid, is_free: Mask) -> None:
        self._axes, self._is_free = list(grid.axes), is_free.T.reshape(*grid.shape, -1)

    def __call__(self, matrix: csr_array, _: Vector) -> tuple[csr_array, csr_array]:
        # One node across a thin axis could not represent bending.
        selections = zip(self._axes, select_coarse_nodes(self._axes), strict=True)
        pairs = [(x, np.union1d(nodes, x.size - 1)) for x, nodes in selections]
        prolongation = csr_array(np.eye(len(pairs)))
        for x, nodes in reversed(pairs):
            prolongation = kron(_interpolate_axis(x, nodes), prolongation, format="csr")
        prolongation.data *= np.repeat(self._is_free.ravel(), np.diff(prolongation.indptr))
        self._axes = [x[nodes] for x, nodes in pairs]
        self._is_free = self._is_free[np.ix_(*(nodes for _, nodes in pairs))]
        prolongation.data *= self._is_free.ravel()[prolongation.indices]
        return prolongation, compute_galerkin_product(matrix, prolongation)


def _interpolate_axis(x: Vector, coarse_nodes: Indices) -> csr_array:
    right = np.searchsorted(coarse_nodes, np.arange(x.size)).clip(1)
    fractions = (x - x[coarse_nodes[right - 1]]) / np.diff(x[coarse_nodes])[right - 1]
    weights, columns = (
        np.column_stack([1 - fractions, fractions]),
        np.column_stack([right - 1, right]),
    )
    starts = np.arange(0, weights.size + 1, 2, dtype=np.int32)
    interpolation = csr_array((weights.ravel(), columns.ravel().astype(np.int32), starts))
    interpolation.eliminate_zeros()
    return interpolation


def build_rigid_motions(arms: Matrix) -> Array:
    """Return translations, then rotations about the origin of `arms`, as (motion, axis, point)."""
    dim, count = arms.shape
    translations = np.broadcast_to(np.eye(dim)[..., None], (dim, dim, count))
    padded, axes = np.pad(arms, ((0, 3 - dim), (0, 0))), np.eye(3)[2:] if dim == 2 else np.eye(3)
    rotations = np.array([np.cross(axis, padded, axisb=0).T[:dim] for axis in axes])
    return np.vstack([translations, rotations])


class _Aggregator:
    """Each call returns the next prolongation of smoothed aggregation, and its coarse matrix."""

    def __init__(self, points: Matrix, is_free: Mask) -> None:
        motions = (
            build_rigid_motions(
                (points - points.mean(axis=1, keepdims=True)) / np.ptp(points, axis=1).max()
            )
            * is_free
        )
        self._candidates, self._block_size = motions.T.reshape(-1, len(motions)), len(points)

    def __call__(self, matrix: csr_array, inverse_radii: Vector) -> tuple[csr_array, csr_array]:
        blocks = matrix.tobsr((self._block_size,) * 2)
        prolongation, self._candidates = build_block_aggregation(
            blocks, self._candidates, inverse_radii
        )
        self._block_size = prolongation.blocksize[1]
        return prolongation.tocsr(), compute_galerkin_product(blocks, prolongation)
