"""The test error at every step of active learning."""

import numpy as np

from numeth_cli.algorithms.surrogates.accuracy import compute_rms
from numeth_cli.algorithms.surrogates.gp.kernels import Kernel
from numeth_cli.algorithms.surrogates.gp.orbits import to_canonical
from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.arrays import Matrix, Vector

_MAX_CACHED_CORRELATIONS = 1_000_000


class ErrorTracker:
    """The test RMSE, with the correlations cached while the hyperparameters are unchanged."""

    def __init__(self, x: Matrix, y: Vector) -> None:
        self._x, self._y = x, y
        self._kernel: Kernel | None = None
        empty: Matrix = np.empty((0, 0))
        self._test_features = self._training_features = self._correlations = empty

    def compute_rmse(self, model: Kriging[GaussianProcess]) -> float:
        process, cached_count = model.process, len(self._training_features)
        if len(self._x) * len(process.x) > _MAX_CACHED_CORRELATIONS:
            return compute_rms(model.mean(self._x) - self._y)
        if process.kernel is self._kernel and np.array_equal(
            process.x[:cached_count], self._training_features
        ):
            new_correlations = process.kernel(self._test_features, process.x[cached_count:])
            self._correlations = np.hstack([self._correlations, new_correlations])
        else:
            self._test_features = to_canonical(
                model.encode_features(self._x), process.kernel.symmetry
            )
            self._correlations = process.kernel(self._test_features, process.x)
        self._kernel, self._training_features = process.kernel, process.x
        latent_mean = process.predict_from_correlations(self._correlations)
        return compute_rms(model.to_response_mean(latent_mean) - self._y)
