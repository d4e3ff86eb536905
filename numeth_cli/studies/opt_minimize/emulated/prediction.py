"""Samples of an emulator's outputs at each point, through which formulas get their errors."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy

from numeth_cli.algorithms.surrogates.gp.process import GaussianProcess
from numeth_cli.algorithms.surrogates.kriging import Kriging
from numeth_cli.arrays import Array, Batch, Matrix
from numeth_cli.studies.common.emulation.emulator import Emulator


@dataclass(frozen=True)
class OutputPredictor:
    emulator: Emulator
    components: list[Kriging[GaussianProcess]]

    @classmethod
    def from_emulator(cls, emulator: Emulator) -> OutputPredictor:
        models = [component.model for component in emulator.model.kriging.components]
        return cls(emulator, [Kriging(m.factors, m.process, m.low_fidelity) for m in models])

    def condition_on_pending(self, batch: Batch) -> OutputPredictor:
        x = self.emulator.model.encode_inputs(batch)
        components = [
            replace(each, process=each.process.condition_on_pending(each.encode_features(x)))
            for each in self.components
        ]
        return replace(self, components=components)

    def sample_scope(self, batch: Batch, count: int) -> dict[str, Array]:
        """Return the inputs and outputs in 1 + `count` blocks: the prediction, then its samples."""
        model = self.emulator.model
        x, values = model.encode_inputs(batch), []
        for each, z in zip(
            self.components, _build_normals(len(self.components), count), strict=True
        ):
            mean, std = each.predict_latent(each.encode_features(x), noisy=False)
            values.append(each.to_response_mean((mean + z[:, None] * std).ravel()))
        tiled = {name: np.tile(value, 1 + count) for name, value in batch.items()}
        outputs = model.decode_outputs(model.kriging.to_outputs(np.array(values)))
        return tiled | self.emulator.evaluator.add_derived_outputs(tiled, outputs)


@cache
def _build_normals(dimension: int, count: int) -> Matrix:
    """Return a zero and then a fixed Latin hypercube of unit variance, in each row."""
    z = scipy.special.ndtri((np.arange(count) + 0.5) / count)
    rows = np.random.default_rng(0).permuted(np.tile(z / z.std(), (dimension, 1)), axis=1)
    return np.column_stack([np.zeros(dimension), rows])
