"""Reduced-basis Galerkin projection with residual-based error bounds.

With ‖r‖ the residual's norm dual to the reference matrix X and α the coercivity bound, the error
at node i is at most √(X⁻¹)ᵢᵢ ‖r‖/α. For a linear output with adjoint residual s, it is at most
‖r‖‖s‖/α (Prud'homme et al. 2002).

‖r‖² and (X⁻¹)ᵢᵢ are bounded by four times their sample variances over a random sketch of 128
vectors with covariance at least X⁻¹, after Balabanov and Nouy (2018). The failure probability is
P(χ²₁₂₈ < 32) < 10⁻¹⁸.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array, triu

from numeth_cli.algorithms.fem.heat.implicit_solver import EPSILON
from numeth_cli.algorithms.fem.heat.simulation import Simulation
from numeth_cli.algorithms.fem.reduced.affine import AffineExpansion
from numeth_cli.arrays import Array, Matrix, Vector

SKETCH_SIZE = 128
_SKETCH_SAFETY_FACTOR = 2  # on the sketched norms
_ESTIMATE_TOLERANCE = 1e-4  # of the linear solves for the sketch and the coercivity bound
_INVERSE_ITERATION_COUNT, _COERCIVITY_SAFETY_FACTOR = 30, 0.5
_DEFLATION_TOLERANCE = 1e-26  # relative energy of a snapshot's component outside the basis


@dataclass(frozen=True)
class GalerkinProjection:
    coefficients: Matrix  # (point, basis vector)
    loads: Array  # (point, right-hand side, basis vector)
    residuals: Matrix  # (point, right-hand side): bounds on their dual norms
    round_off: Vector  # estimated relative error from rounding in the matrices


def _build_free_matrix(simulation: Simulation, entries: Vector) -> csr_array:
    """Return the matrix with its Dirichlet rows and columns set to zero."""
    free = diags_array(simulation.solver.is_free.astype(float))
    return csr_array(free @ simulation.system.pattern.build_matrix(entries) @ free)


def _sample_sketch(simulation: Simulation, matrix: csr_array) -> Matrix:
    """Return samples of X⁻¹b with cov(b) ≥ X, using only the negative off-diagonal entries."""
    rng, off_diagonal = np.random.default_rng(0), triu(matrix, 1, format="coo")
    is_negative = off_diagonal.data < 0
    first, second, entries = (x[is_negative] for x in (*off_diagonal.coords, off_diagonal.data))
    edge_scales, diagonal_scales = np.sqrt(-entries), np.sqrt(np.maximum(matrix.sum(axis=1), 0))
    sketch = np.empty((SKETCH_SIZE, diagonal_scales.size))
    for row in sketch:
        edge_noise = edge_scales * rng.standard_normal(edge_scales.size)
        b = diagonal_scales * rng.standard_normal(row.size)
        b += np.bincount(first, edge_noise, row.size) - np.bincount(second, edge_noise, row.size)
        row[:] = simulation.solver.solve(b, _ESTIMATE_TOLERANCE)
    return sketch


def estimate_coercivity_bound(simulation: Simulation, reference: Simulation) -> float:
    """Estimate a lower bound on vᵀAv / vᵀXv by inverse iteration, with a safety factor."""
    entries, solver = simulation.system.assemble_operator(0.0, None), simulation.solver
    a = _build_free_matrix(simulation, entries)
    x = _build_free_matrix(reference, reference.system.assemble_operator(0.0, None))
    solver.set_matrix(entries)
    v: Vector = np.random.default_rng(0).standard_normal(solver.is_free.size)
    for _ in range(_INVERSE_ITERATION_COUNT):
        v = solver.solve(x @ (v / np.abs(v).max()), _ESTIMATE_TOLERANCE)
    return _COERCIVITY_SAFETY_FACTOR * float(v @ (a @ v) / (v @ (x @ v)))


class ReducedBasis:
    """An X-orthonormal basis shared by the load (index 0) and the adjoint right-hand sides."""

    def __init__(self, operator: AffineExpansion, simulation: Simulation) -> None:
        """`simulation` must hold the factorisation or preconditioner of the reference point."""
        self._matrices = [_build_free_matrix(simulation, part) for part in operator.parts]
        self._traces = np.array([matrix.trace() for matrix in self._matrices])
        entries = simulation.system.assemble_operator(0.0, None)
        self._reference = _build_free_matrix(simulation, entries)
        self._is_free = simulation.solver.is_free
        self.sketch = sketch = self._sample_sketch(simulation)
        self.sketch *= _SKETCH_SAFETY_FACTOR / np.sqrt(SKETCH_SIZE)
        self.nodal_bounds = np.sqrt((self.sketch**2).sum(axis=0))
        self.right_hand_sides: list[AffineExpansion] = []
        self._rhs_matrices: list[Matrix] = []
        self._sketched_rhs: list[Matrix] = []
        self._reduced_rhs: list[Matrix] = []
        self.vectors = np.empty((0, sketch.shape[1]))
        self._gram_matrix = np.empty((0, 0))
        self._reduced = np.empty((len(self._matrices), 0, 0))
        self._sketched = np.empty((len(self._matrices), 0, len(sketch)))

    def _sample_sketch(self, simulation: Simulation) -> Matrix:
        return _sample_sketch(simulation, self._reference)

    def __len__(self) -> int:
        return len(self.vectors)

    def add_right_hand_side(self, rhs: AffineExpansion) -> int:
        """Register `rhs`, and return its index."""
        self.right_hand_sides.append(rhs)
        self._rhs_matrices.append(matrix := rhs.matrix)
        self._sketched_rhs.append(matrix @ self.sketch.T)
        self._reduced_rhs.append(matrix @ self.vectors.T)
        return len(self.right_hand_sides) - 1

    def add_snapshot(self, snapshot: Vector) -> bool:
        """Append the Gram–Schmidt remainder of `snapshot`; return False if it is negligible."""
        v = snapshot * self._is_free
        initial_energy = v @ (self._reference @ v)
        for _ in range(3):  # with two, a nearly dependent snapshot spoils the orthogonality
            v = v - (self.vectors @ (self._reference @ v)) @ self.vectors
        residual_energy = v @ (self._reference @ v)
        if not residual_energy > _DEFLATION_TOLERANCE * initial_energy:
            return False
        v /= np.sqrt(residual_energy)
        self.vectors = np.vstack([self.vectors, v])
        self._gram_matrix = np.pad(self._gram_matrix, (0, 1))
        self._gram_matrix[-1] = self._gram_matrix[:, -1] = self.vectors @ v / v.size
        images = np.array([matrix @ v for matrix in self._matrices])
        self._reduced = np.pad(self._reduced, ((0, 0), (0, 1), (0, 1)))
        self._reduced[:, -1] = self._reduced[:, :, -1] = images @ self.vectors.T
        self._sketched = np.hstack([self._sketched, (images @ self.sketch.T)[:, None]])
        self._reduced_rhs = [
            np.column_stack([reduced, rhs @ v])
            for reduced, rhs in zip(self._reduced_rhs, self._rhs_matrices, strict=True)
        ]
        return True

    def solve_projected(self, theta: Matrix, weights: Sequence[Matrix]) -> GalerkinProjection:
        """Solve at many points, given the weights of the matrices and of each right-hand side."""
        count, size = len(theta), len(self)
        matrices = (theta @ self._reduced.reshape(theta.shape[1], -1)).reshape(count, size, size)
        loads = np.stack([w @ rhs for w, rhs in zip(weights, self._reduced_rhs, strict=True)], 1)
        # The matrices are symmetric, so their transposes spare LAPACK a reordering.
        solutions = np.linalg.solve(matrices.mT, loads.mT).mT
        products = theta[:, None, :, None] * solutions[:, :, None, :]
        sketched = np.stack([w @ s for w, s in zip(weights, self._sketched_rhs, strict=True)], 1)
        products = products.reshape(count * len(weights), -1)
        images = products @ self._sketched.reshape(-1, SKETCH_SIZE)
        sketched -= images.reshape(sketched.shape)
        c = solutions[:, 0]
        noise = EPSILON / 2 * (theta @ self._traces) * ((c @ self._gram_matrix) * c).sum(axis=1)
        round_off = np.where(noise > 0, noise / (loads[:, 0] * c).sum(axis=1), 0.0)
        return GalerkinProjection(c, loads, np.sqrt((sketched**2).sum(axis=2)), round_off)
