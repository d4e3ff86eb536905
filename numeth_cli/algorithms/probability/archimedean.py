"""The Clayton, Gumbel and Frank copulas, in any dimension.

C(u) = ψ(Σ tₖ) with tₖ = ψ⁻¹(uₖ). Given m variables whose t sum to s, the next has the conditional
CDF w = ψ⁽ᵐ⁾(s + t)/ψ⁽ᵐ⁾(s). Each family changes the variable from t to an increment δ in which
-log w is free of cancellation and nearly linear, so that Newton's method inverts it.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from math import expm1, lgamma, log, pi
from typing import Self

import numpy as np
import scipy

from numeth_cli.algorithms.probability.copulas import MAX_SCORE, Copula
from numeth_cli.arrays import Array, Matrix, Vector

_MAX_NEWTON_ITERATIONS = 50
_NEWTON_TOLERANCE = 1e-8  # Of the relative step; the error after that step is its square.
_BISECTION_COUNT, _MAX_SERIES_THETA = 60, 0.02  # For Frank's θ from τ.


@dataclass(frozen=True)
class ArchimedeanCopula(Copula):
    theta: float
    signs: Vector  # -1 for a reflected variable, whose u is replaced by 1 - u.

    def to_scores(self, z: Matrix) -> Matrix:
        log_w = self._to_log_uniform(z)
        log_u, log_s = log_w.copy(), self._invert_generator(log_w[:, 0])
        for m in range(1, z.shape[1]):
            log_t = self._from_increment(log_s, self._solve_increment(log_s, -log_w[:, m], m))
            log_u[:, m], log_s = self._evaluate_generator(log_t), np.logaddexp(log_s, log_t)
        return self._from_log_uniform(log_u)

    def to_independent(self, scores: Matrix) -> Matrix:
        log_w = self._to_log_uniform(scores)
        log_t = self._invert_generator(log_w)
        log_sums = np.logaddexp.accumulate(log_t, axis=1)
        for m in range(1, scores.shape[1]):
            delta = self._to_increment(log_sums[:, m - 1], log_t[:, m])
            log_w[:, m] = -self._compute_hazard(log_sums[:, m - 1], delta, m)[0]
        return self._from_log_uniform(log_w)

    def log_density(self, scores: Matrix) -> Vector:
        """c(u) = ψ⁽ᵈ⁾(Σ tₖ)/Π ψ'(tₖ)."""
        log_t = self._invert_generator(self._to_log_uniform(scores))
        joint = self._compute_log_derivative(np.logaddexp.reduce(log_t, axis=1), scores.shape[1])
        return joint - self._compute_log_derivative(log_t, 1).sum(axis=1)

    def permute_variables(self, order: list[int]) -> Self:
        return replace(self, columns=[self.columns[k] for k in order], signs=self.signs[order])

    def _to_log_uniform(self, scores: Matrix) -> Matrix:
        return scipy.special.log_ndtr(np.clip(self.signs * scores, -MAX_SCORE, MAX_SCORE))

    def _from_log_uniform(self, log_u: Matrix) -> Matrix:
        return self.signs * np.clip(scipy.special.ndtri_exp(log_u), -MAX_SCORE, MAX_SCORE)

    def _solve_increment(self, log_s: Vector, hazard: Vector, order: int) -> Vector:
        """Newton's method, with bisection where a step leaves the bracket."""
        low, high = np.zeros_like(hazard), 2 * self._bound_increment(log_s, hazard, order)
        delta = high / 2
        for _ in range(_MAX_NEWTON_ITERATIONS):
            value, slope = self._compute_hazard(log_s, delta, order)
            low, high = np.where(value < hazard, delta, low), np.where(value > hazard, delta, high)
            step = (hazard - value) / slope
            is_converged = np.abs(step) <= _NEWTON_TOLERANCE * delta
            is_inside = is_converged | ((low < delta + step) & (delta + step < high))
            delta = np.where(is_inside, delta + step, (low + high) / 2)
            if is_converged.all():
                break
        return delta

    def _bound_increment(self, log_s: Vector, hazard: Vector, order: int) -> Vector:
        """Return an upper bound on δ. This one holds if the slope of -log w is at least 1."""
        return hazard

    @staticmethod
    @abstractmethod
    def solve_theta(tau: float) -> float:
        """Return the parameter θ for Kendall's `tau` > 0."""

    @abstractmethod
    def _evaluate_generator(self, log_t: Array) -> Array:
        """Return log ψ(t)."""

    @abstractmethod
    def _invert_generator(self, log_u: Array) -> Array:
        """Return log ψ⁻¹(u)."""

    @abstractmethod
    def _compute_log_derivative(self, log_s: Array, order: int) -> Array:
        """Return log |ψ⁽ᵐ⁾(s)| for m = `order`."""

    @abstractmethod
    def _to_increment(self, log_s: Vector, log_t: Vector) -> Vector: ...

    @abstractmethod
    def _from_increment(self, log_s: Vector, delta: Vector) -> Vector: ...

    @abstractmethod
    def _compute_hazard(self, log_s: Vector, delta: Vector, order: int) -> tuple[Vector, Vector]:
        """Return -log w and its derivative with respect to δ."""


class ClaytonCopula(ArchimedeanCopula):
    """ψ(s) = (1 + s)^(-1/θ), with lower tail dependence. δ is the increment of log(1 + s)."""

    @staticmethod
    def solve_theta(tau: float) -> float:
        return 2 * tau / (1 - tau)

    def _evaluate_generator(self, log_t: Array) -> Array:
        return -np.logaddexp(0, log_t) / self.theta

    def _invert_generator(self, log_u: Array) -> Array:
        return _compute_log_expm1(-self.theta * log_u)

    def _compute_log_derivative(self, log_s: Array, order: int) -> Array:
        power = 1 / self.theta
        return lgamma(power + order) - lgamma(power) - (power + order) * np.logaddexp(0, log_s)

    def _to_increment(self, log_s: Vector, log_t: Vector) -> Vector:
        return np.logaddexp(0, log_t - np.logaddexp(0, log_s))

    def _from_increment(self, log_s: Vector, delta: Vector) -> Vector:
        return np.logaddexp(0, log_s) + _compute_log_expm1(delta)

    def _bound_increment(self, log_s: Vector, hazard: Vector, order: int) -> Vector:
        return hazard / (1 / self.theta + order)

    def _compute_hazard(self, log_s: Vector, delta: Vector, order: int) -> tuple[Vector, Vector]:
        slope = np.full_like(delta, 1 / self.theta + order)
        return slope * delta, slope


class GumbelCopula(ArchimedeanCopula):
    """ψ(s) = exp(-x), x = s^(1/θ), with upper tail dependence. δ is the increment of log x.

    |ψ⁽ᵐ⁾(s)| = exp(-x) s⁻ᵐ Σ aₖ xᵏ, where differentiation maps aₖ to (m - k/θ) aₖ + aₖ₋₁/θ.
    """

    @staticmethod
    def solve_theta(tau: float) -> float:
        return 1 / (1 - tau)

    def _evaluate_generator(self, log_t: Array) -> Array:
        return -np.exp(log_t / self.theta)

    def _invert_generator(self, log_u: Array) -> Array:
        return self.theta * np.log(-log_u)

    def _compute_log_derivative(self, log_s: Array, order: int) -> Array:
        log_x = log_s / self.theta
        log_terms = _compute_log_terms(self._compute_coefficients(order), log_x)
        return np.logaddexp.reduce(log_terms) - np.exp(log_x) - order * log_s

    def _to_increment(self, log_s: Vector, log_t: Vector) -> Vector:
        return np.logaddexp(0, log_t - log_s) / self.theta

    def _from_increment(self, log_s: Vector, delta: Vector) -> Vector:
        return log_s + _compute_log_expm1(self.theta * delta)

    def _bound_increment(self, log_s: Vector, hazard: Vector, order: int) -> Vector:
        """-log w ≥ x (exp δ - 1) + m (θ - 1) δ."""
        exponential_bound = np.logaddexp(0, np.log(hazard) - log_s / self.theta)
        return np.minimum(exponential_bound, hazard / (order * (self.theta - 1)))

    def _compute_hazard(self, log_s: Vector, delta: Vector, order: int) -> tuple[Vector, Vector]:
        log_x = log_s / self.theta
        change, slope = _compute_log_change(self._compute_coefficients(order), log_x, delta)
        increase = np.exp(log_x + _compute_log_expm1(delta))
        rate = order * self.theta
        return increase + rate * delta - change, np.exp(log_x) + increase + rate - slope

    def _compute_coefficients(self, order: int) -> Vector:
        a = np.array([1 / self.theta])
        for m in range(1, order):
            factors = m - np.arange(1, m + 1) / self.theta
            a = np.append(factors * a, 0) + np.append(0, a / self.theta)
        return a


class FrankCopula(ArchimedeanCopula):
    """ψ(s) = log(1 + x)/θ, x = 1/(exp(s + c) - 1), c = -log(1 - exp(-θ)); no tail dependence.

    |ψ⁽ᵐ⁾(s)| = Σ aₖ xᵏ, where differentiation maps aₖ to k aₖ + (k - 1) aₖ₋₁. δ is the decrement
    of log x.
    """

    @staticmethod
    def solve_theta(tau: float) -> float:
        """Invert τ = 1 - 4/θ + 4/θ² ∫ t/(exp(t) - 1) dt, over (0, θ), by bisection."""
        low, high = 0.0, 4 / (1 - tau)
        for _ in range(_BISECTION_COUNT):
            theta = (low + high) / 2
            y = -expm1(-theta)
            integral = pi**2 / 6 + theta * log(y) - float(scipy.special.spence(y))
            series = theta / 9 - theta**3 / 900  # The closed form cancels for small θ.
            value = series if theta < _MAX_SERIES_THETA else 1 - 4 / theta + 4 * integral / theta**2
            low, high = (theta, high) if value < tau else (low, theta)
        return theta

    def _evaluate_generator(self, log_t: Array) -> Array:
        u = np.logaddexp(0, self._compute_log_x(log_t)) / self.theta
        complement = np.log1p(-expm1(self.theta) * np.expm1(-np.exp(log_t))) / self.theta
        return _compute_log_probability(u, complement)

    def _invert_generator(self, log_u: Array) -> Array:
        exponent, scale = -self.theta * np.exp(log_u), expm1(-self.theta)
        complement = np.exp(exponent) * np.expm1(self.theta * np.expm1(log_u)) / scale
        t = -_compute_log_probability(np.expm1(exponent) / scale, complement)
        return np.log(np.maximum(t, 1e-307))

    def _compute_log_derivative(self, log_s: Array, order: int) -> Array:
        coefficients, log_x = self._compute_coefficients(order), self._compute_log_x(log_s)
        return np.logaddexp.reduce(_compute_log_terms(coefficients, log_x))

    def _to_increment(self, log_s: Vector, log_t: Vector) -> Vector:
        log_factor = np.logaddexp(0, self._compute_log_x(log_s))
        return np.logaddexp(0, _compute_log_expm1(np.exp(log_t)) + log_factor)

    def _from_increment(self, log_s: Vector, delta: Vector) -> Vector:
        log_factor = np.logaddexp(0, self._compute_log_x(log_s))
        t = np.logaddexp(0, _compute_log_expm1(delta) - log_factor)
        return np.log(np.maximum(t, 1e-307))

    def _compute_hazard(self, log_s: Vector, delta: Vector, order: int) -> tuple[Vector, Vector]:
        coefficients, log_x = self._compute_coefficients(order), self._compute_log_x(log_s)
        change, slope = _compute_log_change(coefficients, log_x, -delta)
        return -change, slope

    def _compute_log_x(self, log_s: Array) -> Array:
        c = np.logaddexp(0, -_compute_log_expm1(np.array(self.theta)))
        return -_compute_log_expm1(np.exp(log_s) + c)

    def _compute_coefficients(self, order: int) -> Vector:
        a = np.array([1 / self.theta])
        for m in range(1, order):
            a = np.convolve(np.arange(1, m + 1) * a, np.ones(2))
        return a


@np.errstate(divide="ignore")
def _compute_log_expm1(x: Array) -> Array:
    return x + np.log(-np.expm1(-x))


@np.errstate(divide="ignore", invalid="ignore")
def _compute_log_probability(p: Array, complement: Array) -> Array:
    """Return log p from whichever of `p` and 1 - p is smaller, and so more precise."""
    return np.where(p < complement, np.log(p), np.log1p(-complement))


def _compute_log_terms(coefficients: Vector, log_x: Array) -> Array:
    """Return log(aₖ xᵏ) for k = 1, 2, ..., along a new first axis."""
    return np.array([log(a) + k * log_x for k, a in enumerate(coefficients.tolist(), start=1)])


def _compute_log_change(
    coefficients: Vector, log_x: Vector, delta: Vector
) -> tuple[Vector, Vector]:
    """Return the change in log Σ aₖ xᵏ as log x grows by `delta`, and its derivative."""
    if len(coefficients) == 1:
        return delta, np.ones_like(delta)
    powers = np.arange(1, len(coefficients) + 1)
    log_weights = scipy.special.log_softmax(_compute_log_terms(coefficients, log_x), axis=0)
    shifts = np.outer(powers, delta)
    change = np.logaddexp.reduce(log_weights + shifts)
    slope = powers @ np.exp(log_weights + shifts - change)
    relative_change = (np.exp(log_weights) * np.expm1(np.clip(shifts, -1, 1))).sum(axis=0)
    return np.where(np.abs(shifts[-1]) < 1, np.log1p(relative_change), change), slope
