"""Increasing output transforms z = t(y) of a warped Gaussian process (Snelson et al., 2004)."""

from dataclasses import dataclass
from math import asinh
from typing import ClassVar

import numpy as np

from numeth_cli.arrays import Vector

MAX_EXPONENT = 300.0  # the square of exp(MAX_EXPONENT) is finite


@dataclass(frozen=True)
class OutputTransform:
    """The identity, and the base class of the other transforms."""

    # The gain in log evidence over the identity that selecting the transform requires.
    penalty: ClassVar[float] = 0.0

    def __call__(self, y: Vector) -> Vector:
        return y

    def apply_inverse(self, z: Vector) -> Vector:
        return z

    def compute_log_jacobian(self, y: Vector) -> Vector:
        """Return log dz/dy at each of `y`."""
        return np.zeros(len(y))


IDENTITY = OutputTransform()


@dataclass(frozen=True)
class LogTransform(OutputTransform):
    """z = s log(s y), for outputs that all have the sign s."""

    penalty: ClassVar[float] = 6.0
    sign: int

    def __call__(self, y: Vector) -> Vector:
        return self.sign * np.log(self.sign * y)

    def apply_inverse(self, z: Vector) -> Vector:
        return self.sign * np.exp(np.minimum(self.sign * z, MAX_EXPONENT))

    def compute_log_jacobian(self, y: Vector) -> Vector:
        return -np.log(self.sign * y)


@dataclass(frozen=True)
class AsinhTransform(OutputTransform):
    """z = asinh((y - centre) / width) + offset: linear near `centre` and logarithmic beyond."""

    penalty: ClassVar[float] = 4.0
    centre: float
    width: float
    offset: float = 0.0

    @classmethod
    def create_sign_preserving(cls, centre: float, width: float) -> AsinhTransform:
        """Return the transform with t(0) = 0, which preserves the sign of y."""
        return cls(centre, width, asinh(centre / width))

    def __call__(self, y: Vector) -> Vector:
        return np.arcsinh((y - self.centre) / self.width) + self.offset

    def apply_inverse(self, z: Vector) -> Vector:
        return self.centre + self.width * np.sinh(
            np.clip(z - self.offset, -MAX_EXPONENT, MAX_EXPONENT)
        )

    def compute_log_jacobian(self, y: Vector) -> Vector:
        return -np.log(np.hypot(y - self.centre, self.width))
