"""A Gaussian process of linear combinations of the features."""

from dataclasses import dataclass

from numeth_cli.algorithms.surrogates.gp.fitting import FittedGaussianProcess
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.arrays import Matrix


@dataclass(frozen=True)
class ProjectedProcess(FittedGaussianProcess):
    """Its points are features that `to_process_features` has mapped. It cannot be stored."""

    projection: Matrix


def project_features(x: Matrix, projection: Matrix) -> Matrix:
    """Apply a linear map about the centre of the unit cube."""
    return (x - 0.5) @ projection + 0.5


def to_process_features(process: GaussianProcess, x: Matrix) -> Matrix:
    return project_features(x, process.projection) if isinstance(process, ProjectedProcess) else x
