"""The likelihood of an observation y, given the model's prediction z.

Additive:        y = z + e + n,  e ~ N(0, std²), or std times Student's t
Multiplicative:  y = z e + n,    log e ~ N(-std²/2, std²), so that E[e] = 1
Poisson:         y is a count with the mean z
The measurement noise n ~ N(0, noise²) is optional, as is a correlated part of e or log e. A
censored y contributes a probability. Arrays are (rows, points) or broadcast to it.
"""

from dataclasses import dataclass, replace
from math import lgamma, log, pi

import numpy as np
from scipy.special import gammaln, log_ndtr, ndtr, ndtri, pdtr, stdtr, xlogy

from numeth_cli.algorithms.inference.discrepancy import Discrepancy, compute_censored_score
from numeth_cli.algorithms.probability.weights import LOG_2PI
from numeth_cli.arrays import Array, Matrix, Vector

_QUADRATURE_NODES = 21
_NEWTON_ITERATIONS = 8  # To centre the quadrature on the integrand's mode.
_TINY, _MIN_TAIL_PROBABILITY = 1e-300, 1e-12
_FILTER_STEP = 1e-4  # Of a central difference, in stds.


@dataclass(frozen=True)
class ObservationErrorModel:
    is_multiplicative: bool
    std: Array
    noise_std: Array | None = None
    dof: float | None = None  # Of Student's t; None for a normal error.
    is_poisson: bool = False
    discrepancy: Discrepancy | None = None
    sides: Vector | None = None  # For each row: -1 if y is an upper limit, 1 if a lower, else 0.
    dispersion: float = 1.0  # Divides the log likelihood, as in quasi-likelihood.

    @property
    def is_convolution(self) -> bool:
        return self.is_multiplicative and self.noise_std is not None

    @property
    def is_gaussian(self) -> bool:
        """Whether y or log y is normal."""
        return not (self.is_poisson or self.dof or self.is_convolution)

    @property
    def _total_std(self) -> Array:
        return np.hypot(self.std, self.discrepancy.std) if self.discrepancy else self.std

    def compute_log_likelihood(self, y: Vector, z: Matrix) -> Vector:
        """log p(y | z), summed over the rows; -inf where z or a std is out of range."""
        with np.errstate(all="ignore"):
            if self.is_multiplicative and self.noise_std is not None:
                std = np.where(self.std >= 0, self.std, np.nan)
                value = _compute_log_convolution(y[:, None], z, std, self.noise_std).sum(axis=0)
                value /= self.dispersion
            elif self.is_gaussian and self.discrepancy is None and self.sides is None:
                value = _sum_normal_log_pdf(*self._compute_errors(y, z))
                value -= np.log(np.abs(y)).sum() if self.is_multiplicative else 0
            else:
                r, log_scale = self.standardize_residuals(y, z)
                value = -(np.einsum("rn,rn->n", r, r) + len(y) * LOG_2PI) / 2 - log_scale
        return np.where(np.isfinite(value), value, -np.inf)

    def standardize_residuals(self, y: Vector, z: Matrix) -> tuple[Matrix, Vector]:
        """Return residuals r (rows, points) and s, with log p(y | z) = Σ log N(r; 0, 1) - s.

        Unless the error is normal, r is the signed root of the deviance. Both are approximate if
        a multiplicative error is combined with noise.
        """
        if self.dof and self.discrepancy:
            return self._standardize_by_copula(y, z, self.dof)
        with np.errstate(all="ignore"):
            if self.is_poisson:
                r, log_scales = _compute_poisson_deviance(y[:, None], z)
            else:
                r, scale = self._compute_innovations(y, z)
                log_scales = np.log(scale)
                if self.is_multiplicative:
                    log_scales = log_scales + np.log(np.abs(y))[:, None]
            t = r
            if dof := self.dof:
                r = np.sign(t) * np.sqrt((dof + 1) * np.log1p(t**2 / dof))
                log_scales = log_scales - _compute_student_log_pdf(np.zeros(()), dof) - LOG_2PI / 2
            if self.sides is not None:
                rows, sides = self.sides != 0, self.sides[self.sides != 0, None]
                log_probabilities = self._compute_log_tails(t[rows], sides)
                r[rows] = sides * np.sqrt(-2 * log_probabilities)
                log_scales = np.where(rows[:, None], -LOG_2PI / 2, log_scales)
            row_log_scales: Matrix = np.broadcast_to(log_scales, r.shape)
            log_scale = row_log_scales.sum(axis=0)
        if self.dispersion == 1:
            return r, log_scale
        constant = len(y) * LOG_2PI / 2
        return r / np.sqrt(self.dispersion), (log_scale + constant) / self.dispersion - constant

    def linearize_residuals(self, y: Vector, z: Matrix, slopes: Matrix) -> tuple[Matrix, Array]:
        """Return e (rows, points) and J (p, rows, points): Je is the score, JJ' the information.

        `slopes` (p, rows) are the derivatives of z by the parameters.
        """
        dz = slopes[:, :, None]
        with np.errstate(all="ignore"):
            if self.is_poisson:
                scale = self.compute_scales(z)
                score, information = (y[:, None] - z) / scale, np.ones(z.shape)
            else:
                errors, scale = self._compute_errors(y, z)
                score, information = errors / scale, np.ones(z.shape)
            relative_dz = dz / z if self.is_multiplicative else dz
            if self.discrepancy and self.sides is None:
                whiten = self.discrepancy.whiten_residuals
                columns = [whiten(each + 0 * errors, scale)[0] for each in relative_dz]
                return whiten(errors, scale)[0], np.array(columns)
            if self.discrepancy:  # The filter is not linear.
                sizes = np.abs(relative_dz / self.compute_scales(z))
                steps = _FILTER_STEP / np.maximum(sizes.max(axis=1), _TINY)
                columns = [
                    self.standardize_residuals(y, z - step * each)[0] / (2 * step)
                    - self.standardize_residuals(y, z + step * each)[0] / (2 * step)
                    for step, each in zip(steps, dz, strict=True)
                ]
                return self.standardize_residuals(y, z)[0], np.array(columns)
            t = score
            if dof := self.dof:
                score = (dof + 1) * t / (dof + t**2)
                information *= (dof + 1) / (dof + 3)
            if self.sides is not None:
                rows, sides = self.sides != 0, self.sides[self.sides != 0, None]
                if dof:
                    log_tails = self._compute_log_tails(t[rows], sides)
                    hazards = sides * np.exp(_compute_student_log_pdf(t[rows], dof) - log_tails)
                    curvatures = np.abs(hazards * (hazards - score[rows]))
                else:
                    hazards, curvatures = compute_censored_score(t[rows], sides)
                score[rows], information[rows] = hazards, np.maximum(curvatures, _TINY)
            root = np.sqrt(information)
            return score / root, relative_dz * (root / scale)

    def compute_quantile_residuals(self, y: Vector, z: Matrix, rng: np.random.Generator) -> Matrix:
        """Return Φ⁻¹(F(y)), which is N(0, 1), with F drawn in its jump at a count or a limit."""
        if self.is_poisson:
            low, high = np.nan_to_num(pdtr(y[:, None] - 1, z)), pdtr(y[:, None], z)
        else:
            t = self._compute_innovations(y, z)[0]
            if not self.dof and self.sides is None:
                return t
            low = high = stdtr(self.dof, t) if self.dof else ndtr(t)
        if self.sides is not None:
            sides = self.sides[:, None]
            low, high = np.where(sides < 0, 0, low), np.where(sides > 0, 1, high)
        levels = low + rng.random(z.shape) * (high - low)
        return ndtri(levels.clip(_MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY))

    def compute_scales(self, z: Matrix) -> Matrix:
        """Return the typical size of each row's error, relative if it is multiplicative."""
        if self.is_poisson:
            return np.sqrt(np.maximum(z, _TINY))
        return np.broadcast_to(self._total_std, z.shape)

    def sample_observations(
        self, z: Matrix, rng: np.random.Generator, *, include_noise: bool
    ) -> Matrix:
        """Draws of the true quantity, or of a measurement of it, independent between rows."""
        if self.is_poisson:
            return rng.poisson(z.clip(0, 1e18)).astype(float)
        std = self._total_std
        e = std * (rng.standard_t(self.dof, z.shape) if self.dof else rng.standard_normal(z.shape))
        y = z * np.exp(e - std**2 / 2) if self.is_multiplicative else z + e
        if include_noise and self.noise_std is not None:
            return y + self.noise_std * rng.standard_normal(z.shape)
        return y

    @np.errstate(all="ignore")
    def _standardize_by_copula(self, y: Vector, z: Matrix, dof: float) -> tuple[Matrix, Vector]:
        """Student's errors are correlated through their normal scores."""
        t = (y[:, None] - z) / self._total_std
        scores = -np.sign(t) * ndtri(stdtr(dof, -np.abs(t)))
        log_slopes = _compute_student_log_pdf(t, dof) + (scores**2 + LOG_2PI) / 2
        normal = replace(self, dof=None)
        r, log_scale = normal.standardize_residuals(0 * y, -scores * self._total_std)
        exact_slopes = log_slopes if self.sides is None else log_slopes[self.sides == 0]
        return r, log_scale - exact_slopes.sum(axis=0)

    def _compute_errors(self, y: Vector, z: Matrix) -> tuple[Matrix, Array]:
        """Return the zero-mean errors, relative if multiplicative, and their independent std."""
        observed, std = y[:, None], np.where(self.std >= 0, self.std, np.nan)
        if not self.is_multiplicative:
            return observed - z, std if self.noise_std is None else np.hypot(std, self.noise_std)
        if self.noise_std is not None:
            size = np.abs(observed).clip(min=_TINY**0.5)
            return (observed - z) / size, np.hypot(std, self.noise_std / size)
        return np.log(observed / z) + self._total_std**2 / 2, std

    def _compute_innovations(self, y: Vector, z: Matrix) -> tuple[Matrix, Array]:
        errors, std = self._compute_errors(y, z)
        if self.discrepancy is None:
            return errors / std, std
        return self.discrepancy.whiten_residuals(errors, std, self.sides)

    def _compute_log_tails(self, t: Matrix, sides: Matrix) -> Matrix:
        """Return the log probability of lying on `sides` of the standardised limits `t`."""
        return np.log(stdtr(self.dof, -sides * t)) if self.dof else log_ndtr(-sides * t)


def _compute_student_log_pdf(t: Array, dof: float) -> Array:
    log_peak = lgamma((dof + 1) / 2) - lgamma(dof / 2) - log(dof * pi) / 2
    return log_peak - (dof + 1) / 2 * np.log1p(t**2 / dof)


def _compute_poisson_deviance(y: Matrix, z: Matrix) -> tuple[Matrix, Matrix]:
    """Return the deviance residuals, and the rest of -log p(y | z) beside their normal density."""
    excess = (z - y) / y
    log_ratios = np.where(excess > -0.5, np.log1p(excess), np.log(z / y))
    deviance = 2 * np.where(y > 0, y * np.maximum(excess - log_ratios, 0), z)
    log_scales = y - xlogy(y, y) + gammaln(y + 1) - LOG_2PI / 2
    return np.sign(y - z) * np.sqrt(deviance), log_scales


def _sum_normal_log_pdf(residuals: Matrix, std: Array) -> Vector:
    row_count, std = len(residuals), np.atleast_2d(std)
    if len(std) == 1:
        squares = np.einsum("rn,rn->n", residuals, residuals) / std[0] ** 2
        log_std_sum = row_count * np.log(std[0])
    else:
        squares, log_std_sum = ((residuals / std) ** 2).sum(axis=0), np.log(std).sum(axis=0)
    return -squares / 2 - log_std_sum - row_count * LOG_2PI / 2


def _compute_log_convolution(y: Matrix, z: Matrix, std: Array, noise_std: Array) -> Matrix:
    """log ∫ N(y - z eᵗ; noise) N(t + std²/2; std) dt, by Gauss-Hermite nodes about its peak."""
    centre = -(std**2) / 2

    def evaluate_log_integrand(t: Matrix) -> Matrix:
        return -(((y - z * np.exp(t)) / noise_std) ** 2 + ((t - centre) / std) ** 2) / 2

    # The peak lies near the centre of whichever factor is the narrower.
    log_ratio = np.log(y / z)
    is_noise_narrower = evaluate_log_integrand(log_ratio) > evaluate_log_integrand(centre + 0 * z)
    t = np.where(is_noise_narrower, log_ratio, centre)
    for _ in range(_NEWTON_ITERATIONS):
        value = z * np.exp(t)
        misfit_gradient = value * (y - value) / noise_std**2
        curvature = (value / noise_std) ** 2 + 1 / std**2 + np.maximum(-misfit_gradient, 0)
        t = t + np.clip((misfit_gradient - (t - centre) / std**2) / curvature, -1, 1)
    width, max_log_integrand = 1 / np.sqrt(curvature), evaluate_log_integrand(t)
    nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES)
    total = sum(
        weight * np.exp(evaluate_log_integrand(t + width * node) - max_log_integrand + node**2 / 2)
        for node, weight in zip(nodes, weights, strict=True)
    )
    return max_log_integrand + np.log(total * width / (std * noise_std)) - LOG_2PI
