"""Preconditioned Krylov methods: conjugate gradients and GCR."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from numeth_cli.arrays import Array, Vector
from numeth_cli.errors import RunError

Preconditioner = Callable[[Vector], Vector]

MAX_FINAL_ITERATION_COUNT = 2000  # if the system is too large for a factorisation


class Operator(Protocol):
    def __matmul__(self, x: Array, /) -> Array: ...


@dataclass(frozen=True)
class KrylovResult:
    x: Vector
    iterations: int
    converged: bool


def compute_dot(a: Array, b: Array) -> float:
    """Return a·b without BLAS, whose rounding depends on the thread count."""
    return float(np.einsum("i,i->", a, b))


def solve_conjugate_gradient(
    matrix: Operator,
    b: Vector,
    precondition: Preconditioner,
    tolerance: float,
    max_iterations: int,
    reference_energy: float = 0.0,
) -> KrylovResult:
    """Solve Ax = b until r·M⁻¹r ≤ tolerance² max(b·M⁻¹b, reference_energy).

    r·M⁻¹r estimates the squared energy norm of the error.
    """
    x, r = np.zeros_like(b), b.copy()
    p = precondition(r)
    energy = compute_dot(r, p)
    target = tolerance**2 * max(energy, reference_energy)
    for iteration in range(1, max_iterations + 1):
        q = matrix @ p
        curvature = compute_dot(p, q)
        if not (energy > 0 and curvature > 0):
            return KrylovResult(x, iteration, converged=energy == 0)
        step = energy / curvature
        q *= step
        r -= q
        x += np.multiply(p, step, out=q)
        z = precondition(r)
        previous_energy, energy = energy, compute_dot(r, z)
        if abs(energy) <= target:
            return KrylovResult(x + z, iteration, converged=True)
        p *= energy / previous_energy
        p += z
    return KrylovResult(x, max_iterations, converged=False)


@dataclass(frozen=True)
class SolverStage:
    name: str
    precondition: Preconditioner
    max_iterations: int  # zero for an exact solver, which also serves an indefinite matrix


class FallbackSolver:
    """Conjugate gradients with each of `stages` in turn, until one converges."""

    def __init__(
        self, matrix: Operator, stages: Iterator[SolverStage], failure_message: str
    ) -> None:
        self.matrix, self._stages, self._failure_message = matrix, stages, failure_message
        self.iterations = 0
        self.select_next_stage()

    @property
    def name(self) -> str:
        return self.stage.name

    def select_next_stage(self) -> None:
        try:
            self.stage: SolverStage = next(self._stages)
        except (StopIteration, ValueError, RuntimeError) as error:
            raise RunError(self._failure_message) from error

    def run_iterations(self, b: Vector, tolerance: float, reference_energy: float = 0.0) -> Vector:
        while (stage := self.stage).max_iterations:
            result = solve_conjugate_gradient(
                self.matrix,
                b,
                stage.precondition,
                tolerance,
                stage.max_iterations,
                reference_energy,
            )
            self.iterations += result.iterations
            if result.converged:
                return result.x
            self.select_next_stage()
        return stage.precondition(b)


def solve_gcr(
    matvec: Callable[[Vector], Vector],
    b: Vector,
    precondition: Preconditioner,
    tolerance: float,
    max_iterations: int,
) -> KrylovResult:
    """Solve a nonsymmetric system to a relative residual by generalised conjugate residuals."""
    x, r = np.zeros_like(b), b.copy()
    target = tolerance**2 * compute_dot(r, r)
    directions: list[tuple[Vector, Vector]] = []
    while compute_dot(r, r) > target and len(directions) < max_iterations:
        p = precondition(r)
        q = matvec(p)
        for old_p, old_q in directions:
            projection = compute_dot(q, old_q)
            p -= projection * old_p
            q -= projection * old_q
        norm = np.sqrt(compute_dot(q, q))
        if not norm > 0:
            break
        directions.append((p / norm, q / norm))
        step = compute_dot(r, q) / norm**2
        x += step * p
        r -= step * q
    return KrylovResult(x, len(directions), converged=compute_dot(r, r) <= target)
