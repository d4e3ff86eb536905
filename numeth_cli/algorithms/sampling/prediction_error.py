"""Additive or multiplicative model prediction error."""

from dataclasses import dataclass
from math import log1p, sqrt

import numpy as np

from numeth_cli.arrays import Vector


@dataclass(frozen=True)
class PredictionError:
    """y = z + e with e normal, or y = z e with e lognormal, E[e] = 1 and `std` that of log e."""

    multiplicative: bool
    std: float

    @classmethod
    def from_added_variance(
        cls, variance: float, second_moment: float, *, multiplicative: bool
    ) -> PredictionError:
        """Return the error that adds `variance` to an output: Var(z e) = Var z + E[z²] Var e."""
        if multiplicative:
            return cls(True, sqrt(log1p(variance / second_moment)) if second_moment else 0.0)
        return cls(False, sqrt(variance))

    def perturb_output(self, z: Vector, rng: np.random.Generator) -> Vector:
        e = self.std * rng.standard_normal(z.size)
        return z * np.exp(e - self.std**2 / 2) if self.multiplicative else z + e

    def transfer_perturbation(self, z: Vector, original: Vector, perturbed: Vector) -> Vector:
        """Apply to `z` the errors that turned `original` into `perturbed`."""
        if self.multiplicative:
            return z * np.divide(perturbed, original, out=np.ones(z.size), where=original != 0)
        return z + (perturbed - original)
