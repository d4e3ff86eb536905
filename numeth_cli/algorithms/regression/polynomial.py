"""A fitted polynomial: predictions, intervals, extrapolation test and serialisation."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.designs.mixtures import Mixture
from numeth_cli.algorithms.probability.estimate import Estimate, compute_t_critical
from numeth_cli.algorithms.regression.box_cox import BoxCox
from numeth_cli.algorithms.regression.least_squares import compute_leverages, iter_row_chunks
from numeth_cli.algorithms.regression.polynomial_basis import PolynomialBasis
from numeth_cli.arrays import Array, Matrix, Vector

if TYPE_CHECKING:
    from numeth_cli.algorithms.regression.mixed_model import VarianceComponents


@dataclass(frozen=True)
class Prediction:
    value: Vector
    std_error: Vector
    low: Vector
    high: Vector

    def get_estimate(self, index: int) -> Estimate:
        parts = self.value, self.std_error, self.low, self.high
        value, std_error, low, high = (float(part[index]) for part in parts)
        return Estimate(value, std_error, low, high)


@dataclass(frozen=True)
class Polynomial:
    """Points are rows in natural units, with a column for each of `basis.factors`."""

    basis: PolynomialBasis
    coefficients: Vector
    covariance_root: Matrix
    """Upper triangular; the coefficients' covariance is residual_std² · root · rootᵀ."""
    residual_std: float
    """NaN when the fit has no degree of freedom left."""
    dof: int
    max_leverage: float
    transform: BoxCox | None = None
    """Of the response. The coefficients and `residual_std` are on its scale."""
    components: VarianceComponents | None = None
    """Of a split plot, whose `residual_std` is the root of their sum."""
    new_block_std: float = 0.0
    """Of a new block's shift from the average block, on the scale of `residual_std`."""

    @property
    def run_count(self) -> int:
        """The number of rows in the fit, less one for each block after the first."""
        return self.dof + len(self.coefficients)

    def predict(self, x: Matrix) -> Vector:
        """Return the response in its original units; under a transform, that is its median."""
        return self.to_original_units(self.predict_transformed(x))

    def to_original_units(self, z: Array) -> Array:
        return self.transform.apply_inverse(z) if self.transform else z

    def compute_dof(self, weights: Matrix, noise: Vector | float = 0.0) -> Vector:
        """Return the degrees of freedom of each row of `weights` times the coefficients."""
        if self.components:
            return self.components.compute_dof(weights, noise)
        return np.full(len(weights), float(self.dof))

    def predict_transformed(self, x: Matrix) -> Vector:
        values = np.empty(len(x))
        for rows in iter_row_chunks(len(x)):
            values[rows] = self.coefficients @ self.basis.evaluate_columns(x[rows])
        return values

    def compute_leverage(self, x: Matrix) -> Vector:
        values = np.empty(len(x))
        for rows in iter_row_chunks(len(x)):
            columns = self.basis.evaluate_columns(x[rows])
            values[rows] = compute_leverages(columns, self.covariance_root)
        return values

    def predict_interval(
        self, x: Matrix, confidence: float, *, of_mean: bool = False, repeat_count: int = 1
    ) -> Prediction:
        """ŷ ± t·s·√(1/m + h) for the mean of m new runs, or ŷ ± t·s·√h for the mean response.

        The m runs of a split plot are taken to share one whole plot.
        """
        if self.components is None:
            noise_share = 0 if of_mean else 1 / repeat_count
            t = np.array([compute_t_critical(confidence, self.dof)])
        else:
            variances = self.components.values
            noise = np.append(np.ones(len(variances) - 1), 1 / repeat_count) * (not of_mean)
            noise_share = max(noise @ variances / variances.sum(), noise[-1])
            dofs = self.compute_dof(self.basis.evaluate_columns(x).T, noise)
            t = np.array([compute_t_critical(confidence, dof) for dof in dofs.tolist()])
        std_error = self.residual_std * np.sqrt(self.compute_leverage(x) + noise_share)
        return self.build_prediction(self.predict_transformed(x), std_error, t)

    def build_prediction(self, z: Vector, std_error: Vector, t: Vector | float) -> Prediction:
        """Map z ± t·`std_error` to the original units, and `std_error` by the delta method."""
        value, low, high = map(self.to_original_units, (z, z - t * std_error, z + t * std_error))
        slope = self.transform.compute_inverse_slope(value) if self.transform else 1
        return Prediction(value, std_error * slope, low, high)

    def is_extrapolation(self, x: Matrix) -> Array:
        """Outside the data's box, or in a part of it with more leverage than any row had."""
        low, high = np.array(self.basis.low), np.array(self.basis.high)
        tolerance = 1e-9 * (high - low)
        outside = ((x < low - tolerance) | (x > high + tolerance)).any(axis=1)
        if self.basis.mixture:
            outside |= ~self.basis.mixture.is_on_simplex(x)
        return outside | (self.compute_leverage(x) > self.max_leverage * (1 + 1e-6))

    def to_data(self) -> dict[str, Any]:
        upper = np.triu_indices(len(self.covariance_root))
        optional = {
            "mixture": self.basis.mixture and asdict(self.basis.mixture),
            "transform": self.transform and asdict(self.transform),
            "variance_components": self.components and self.components.to_data(),
            "new_block_std": self.new_block_std,
        }
        return {key: value for key, value in optional.items() if value} | {
            "factors": [factor.to_data() for factor in self.basis.factors],
            "powers": [list(term) for term in self.basis.terms],
            "low": list(self.basis.low),
            "high": list(self.basis.high),
            "basis_coefficients": self.coefficients.tolist(),
            "covariance_root": self.covariance_root[upper].tolist(),
            "residual_std": self.residual_std if self.dof else None,
            "dof": self.dof,
            "max_leverage": self.max_leverage,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Polynomial:
        factors = tuple(Factor.from_data(factor) for factor in data["factors"])
        terms = tuple(map(tuple, data["powers"]))
        covariance_root = np.zeros((len(terms), len(terms)))
        covariance_root[np.triu_indices(len(terms))] = data["covariance_root"]
        mixture = components = None
        if stored := data.get("mixture"):
            mixture = Mixture(tuple(stored["columns"]), stored["total"])
        if stored := data.get("variance_components"):
            # Imported here because it loads SciPy.
            from numeth_cli.algorithms.regression.mixed_model import VarianceComponents

            components = VarianceComponents.from_data(stored)
        return cls(
            PolynomialBasis(factors, terms, tuple(data["low"]), tuple(data["high"]), mixture),
            np.array(data["basis_coefficients"], dtype=float),
            covariance_root,
            data["residual_std"] if data["dof"] else np.nan,
            data["dof"],
            data["max_leverage"],
            BoxCox(**data["transform"]) if "transform" in data else None,
            components,
            data.get("new_block_std", 0.0),
        )
