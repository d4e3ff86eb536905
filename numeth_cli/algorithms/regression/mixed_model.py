"""Linear mixed models with random group effects: REML, and Satterthwaite's degrees of freedom.

y = Xβ + Σₖ Zₖuₖ + e has the covariance V = Σₖ θₖGₖ, where Gₖ = ZₖZₖᵀ and the last Gₖ is I.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import fdtrc

from numeth_cli.algorithms.regression.least_squares import build_indicators, compute_row_space
from numeth_cli.arrays import Array, Matrix, Vector

_MAX_ITERATIONS, _MAX_STEP_HALVINGS = 500, 30
_MIN_DEVIANCE_GAIN = 1e-14
_MIN_RESIDUAL_SHARE = 1e-10  # Of the total variance; it keeps V invertible.
_ESTIMABILITY_TOLERANCE, _BALANCE_TOLERANCE, _RANK_TOLERANCE = 1e-7, 1e-8, 1e-9


@dataclass(frozen=True)
class VarianceComponents:
    """The variances θ, with the residual's last, and their effect on the coefficients' errors."""

    values: Vector
    covariance: Matrix
    """Of `values`: the inverse of the expected information."""
    null_space: Matrix
    """Its rows are the combinations of `values` on which the data hold no information."""
    gradients: Array
    """∂Cov(β̂)/∂θ, shaped (components, terms, terms)."""

    @property
    def coefficient_covariance(self) -> Matrix:
        return np.tensordot(self.values, self.gradients, 1)  # Euler's homogeneity relation.

    def compute_dof(self, weights: Matrix, noise: Vector | float = 0.0) -> Vector:
        """Return 2v²/Var(v) for v = Var(wᵀβ̂) + `noise`·θ and each row w; NaN if v is unknown."""
        slopes = np.einsum("kmp,mp->mk", weights @ self.gradients, weights) + noise
        with np.errstate(invalid="ignore"):
            dof = 2 * (slopes @ self.values) ** 2 / np.sum(slopes @ self.covariance * slopes, 1)
        unknown_part = np.linalg.norm(slopes @ self.null_space.T, axis=1)
        is_unknown = unknown_part > _ESTIMABILITY_TOLERANCE * np.linalg.norm(slopes, axis=1)
        return np.where(is_unknown, np.nan, dof)

    def compute_joint_dof(self, weights: Matrix) -> float:
        """Return the denominator dof of the F test of all rows, after Fai and Cornelius (1996)."""
        directions = np.linalg.eigh(weights @ self.coefficient_covariance @ weights.T)[1]
        dofs = self.compute_dof(directions.T @ weights)
        return float(2 + 1 / np.mean(1 / (dofs - 2)) if dofs.min() > 2 else dofs.min())

    def to_data(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> VarianceComponents:
        arrays = {name: np.array(value, dtype=float) for name, value in data.items()}
        return cls(**arrays | {"null_space": arrays["null_space"].reshape(-1, len(data["values"]))})


@dataclass(frozen=True)
class MixedFit:
    coefficients: Vector
    components: VarianceComponents
    residuals: Vector
    """Within the groups: those of a fit that takes the group effects as fixed."""


@dataclass(frozen=True)
class AnovaRow:
    sum_of_squares: float
    dof: int
    mean_square: float
    f: float
    p: float
    error_dof: float


class MixedModel:
    """The fixed `columns` (p, n), and random effects for each grouping (n,), coarsest first.

    The algebra is done in the span of the columns and groups, outside which V is θ_residual I.
    """

    def __init__(self, columns: Matrix, groupings: Sequence[Vector]) -> None:
        indicators = [build_indicators(groups) for groups in groupings]
        self._basis = compute_row_space(np.vstack([columns, *indicators]))
        self._x = self._basis @ columns.T
        self._z = [self._basis @ indicator.T for indicator in indicators]
        self._g = np.array([*(z @ z.T for z in self._z), np.eye(len(self._basis))])
        self.residual_dof = columns.shape[1] - len(self._basis)
        self.leverage = np.sum(self._basis**2, axis=0)
        fixed_basis = compute_row_space(self._x.T)
        self._complement = np.eye(len(self._basis)) - fixed_basis.T @ fixed_basis
        self.is_balanced = all(not np.ptp(z.sum(axis=1)) for z in indicators) and bool(
            np.abs(fixed_basis @ self._g @ self._complement).max() < _BALANCE_TOLERANCE
        )
        information = self._compute_information(self._complement, 1.0)
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        self.null_space = eigenvectors.T[eigenvalues < _RANK_TOLERANCE]

    def fit(self, y: Vector) -> MixedFit:
        """Estimate θ by restricted maximum likelihood, with Fisher scoring.

        A balanced design may give a negative variance, which keeps its classical F tests exact.
        Otherwise the variances are bounded at zero.
        """
        reduced = self._basis @ y
        residuals = y - reduced @ self._basis
        within_ss = float(residuals @ residuals)
        error_dof = self.residual_dof + len(reduced) - self._x.shape[1]
        error_ss = within_ss + np.sum((self._complement @ reduced) ** 2)
        scale = error_ss / error_dof if error_dof else 1.0
        ratios = self._maximize_likelihood(reduced / np.sqrt(scale), within_ss / scale)
        estimator = self._solve_gls(ratios)[0]
        return MixedFit(estimator @ reduced, self.describe_variances(ratios, scale), residuals)

    def create_whitening(self, variances: Vector) -> Callable[[Array], Array]:
        """Return the product with (V/Σθ)^(-1/2) on the last axis, which keeps a row's variance."""
        bounded = np.maximum(variances, 0)
        shares = bounded / bounded.sum()
        eigenvalues, eigenvectors = np.linalg.eigh(np.tensordot(shares, self._g, 1))
        directions, outside_factor = eigenvectors.T @ self._basis, shares[-1] ** -0.5
        excess = eigenvalues**-0.5 - outside_factor
        return lambda rows: outside_factor * rows + (rows @ directions.T * excess) @ directions

    def describe_variances(self, ratios: Vector, scale: float = 1.0) -> VarianceComponents:
        """Return the precision of the estimates if θ is `scale` × `ratios`."""
        estimator, projector, _ = self._solve_gls(ratios)
        covariance = np.linalg.inv(self._regularize_information(projector, ratios[-1]))
        gradients = estimator @ self._g @ estimator.T
        return VarianceComponents(scale * ratios, scale**2 * covariance, self.null_space, gradients)

    def test_groupings(self, y: Vector) -> list[AnovaRow]:
        """Test each grouping's sequential mean square against its expectation without it."""
        reduced, complement = self._basis @ y, self._complement
        dofs, sums, traces = [], [], []
        for z in self._z:
            stratum = compute_row_space(z.T @ complement, float(np.linalg.norm(z)))
            complement = complement - stratum.T @ stratum
            dofs.append(len(stratum))
            sums.append(np.sum((stratum @ reduced) ** 2))
            traces.append([*(np.sum((stratum @ other) ** 2) for other in self._z), len(stratum)])
        dofs.append(self.residual_dof)
        sums.append(np.sum((y - reduced @ self._basis) ** 2))
        traces.append([0.0] * len(self._z) + [self.residual_dof])
        divisors = np.maximum(dofs, 1)
        mean_squares, expectations = np.array(sums) / divisors, np.array(traces) / divisors[:, None]
        rows = []
        for k, dof in enumerate(dofs[:-1]):
            null_expectation = expectations[k] * (np.arange(len(dofs)) != k)
            weights = np.linalg.lstsq(expectations.T, null_expectation)[0]
            parts, f, error_dof = weights * mean_squares, np.nan, np.nan
            if parts.sum() > 0 and np.allclose(weights @ expectations, null_expectation):
                f = mean_squares[k] / parts.sum()
                error_dof = parts.sum() ** 2 / np.sum(parts**2 / divisors)
            p = float(fdtrc(dof, error_dof, f))
            rows.append(AnovaRow(sums[k], dof, mean_squares[k], f, p, round(error_dof, 6)))
        return rows

    def _solve_gls(self, variances: Vector) -> tuple[Matrix, Matrix, float]:
        """Return A with β̂ = Ay, the projector P = V⁻¹(I − XA), and log|V| + log|XᵀV⁻¹X|."""
        lower = np.linalg.cholesky(np.tensordot(variances, self._g, 1))
        whitener = np.linalg.inv(lower)
        q, r = np.linalg.qr(whitener @ self._x)
        fitted = q.T @ whitener
        whitened_residual = whitener - q @ fitted
        log_determinant = 2 * np.log(np.abs(np.r_[lower.diagonal(), r.diagonal()])).sum()
        log_determinant += self.residual_dof * np.log(variances[-1])
        return np.linalg.solve(r, fitted), whitened_residual.T @ whitened_residual, log_determinant

    def _compute_information(self, projector: Matrix, residual_variance: float) -> Matrix:
        """Iⱼₖ = tr(P Gⱼ P Gₖ)/2."""
        products = projector @ self._g
        information = np.einsum("jab,kba->jk", products, products) / 2
        information[-1, -1] += self.residual_dof / (2 * residual_variance**2)
        return np.asarray(information)

    def _regularize_information(self, projector: Matrix, residual_variance: float) -> Matrix:
        information = self._compute_information(projector, residual_variance)
        return information + self.null_space.T @ self.null_space

    def _maximize_likelihood(self, y: Vector, within_ss: float) -> Vector:
        def compute_deviance(variances: Vector) -> tuple[float, Matrix]:
            try:
                _, projector, log_determinant = self._solve_gls(variances)
            except np.linalg.LinAlgError:
                return np.inf, np.empty((0, 0))
            return log_determinant + y @ projector @ y + within_ss / variances[-1], projector

        variances = np.eye(len(self._g))[-1]
        bounds = np.full(len(variances), -np.inf if self.is_balanced else 0.0)
        bounds[-1] = _MIN_RESIDUAL_SHARE
        deviance, projector = compute_deviance(variances)
        for _ in range(_MAX_ITERATIONS):
            weighted = projector @ y
            score = (self._g @ weighted @ weighted - np.tensordot(self._g, projector)) / 2
            score[-1] += (within_ss / variances[-1] - self.residual_dof) / (2 * variances[-1])
            free = (variances > bounds) | (score > 0)
            information = self._regularize_information(projector, variances[-1])
            step = np.zeros(len(variances))
            step[free] = np.linalg.solve(information[np.ix_(free, free)], score[free])
            if step @ score < _MIN_DEVIANCE_GAIN:
                break
            for _ in range(_MAX_STEP_HALVINGS):
                trial = np.maximum(variances + step, bounds)
                trial_deviance, trial_projector = compute_deviance(trial)
                if trial_deviance < deviance:
                    break
                step /= 2
            else:
                break
            variances, deviance, projector = trial, trial_deviance, trial_projector
        return variances
