"""Kriging of several outputs, with long vectors reduced to principal components.

y(x) = offset + Σ_k c_k(x) b_k + truncation, with an independent process for each c_k.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.surrogates.component import Component, LowFidelityRuns
from numeth_cli.algorithms.surrogates.realizations import draw_response_sampler
from numeth_cli.arrays import Array, Matrix, Vector

MAX_SEPARATE_ELEMENTS = 4  # a longer vector is reduced to principal components
_MAX_COMPONENT_COUNT = 40
_SEARCHED_COMPONENT_COUNT = 3  # each later component starts from its predecessor's kernel
# Components are added until the truncation's variance is below this fraction of the
# cross-validated error variance, or of the output's variance.
_TRUNCATION_FRACTION, _NEGLIGIBLE_VARIANCE = 0.1, 1e-14
_MIN_RELATIVE_SCALE = 1e-3  # of an element, so that standardising does not amplify round-off


@dataclass(frozen=True)
class MultiOutputKriging:
    """Warm-started fits of the m columns of y. `sizes` splits the columns into outputs."""

    factors: tuple[Factor, ...]
    sizes: Sequence[int]
    low_fidelity: tuple[Matrix, Matrix] | None = None  # x and y; NaN columns have no such output
    blocks: Sequence[Sequence[Component]] = ()
    offset: Vector = field(default_factory=lambda: np.zeros(0))
    basis: Matrix = field(default_factory=lambda: np.zeros((0, 0)))  # the rows b_k
    truncation: Matrix = field(default_factory=lambda: np.zeros((0, 0)))  # T, with covariance T'T

    @property
    def components(self) -> list[Component]:
        return [component for block in self.blocks for component in block]

    def fit(self, x: Matrix, y: Matrix, *, is_final: bool = False) -> MultiOutputKriging:
        """Return the model fitted to `x` (n, factors) in natural units and finite `y` (n, m)."""
        offset = np.zeros(y.shape[1])
        blocks, directions, truncations = [], [], [np.zeros((0, y.shape[1]))]
        for index, columns in enumerate(self._iter_block_columns()):
            previous = self.blocks[index] if self.blocks else [Component(self.factors)]
            if len(columns) == 1:
                axes = np.eye(1, y.shape[1], columns[0])
                low_runs = self._project_low_fidelity(axes[0], offset)
                block = [previous[0].fit(x, y[:, columns[0]], low_runs, is_final=is_final)]
            else:
                offset[columns] = y[:, columns].mean(axis=0)
                block, axes, truncation = self._fit_principal_components(x, y, columns, previous)
                truncations.append(truncation)
            blocks.append(block)
            directions.append(axes)
        basis, truncation = np.vstack(directions), np.vstack(truncations)
        return replace(self, blocks=blocks, offset=offset, basis=basis, truncation=truncation)

    def to_outputs(self, values: Matrix) -> Matrix:
        """Map the components' values (K, n) to outputs (m, n)."""
        return self.offset[:, None] + self.basis.T @ values

    def mean(self, x: Matrix) -> Matrix:
        return self.to_outputs(np.array([component.model.mean(x) for component in self.components]))

    def predict(self, x: Matrix, *, noisy: bool = False) -> tuple[Matrix, Matrix]:
        """Return the mean and the standard deviation, each of shape (m, n)."""
        means, stds = np.array([c.model.predict(x, noisy=noisy) for c in self.components]).swapaxes(
            0, 1
        )
        variance = self.basis.T**2 @ stds**2 + (self.truncation**2).sum(axis=0)[:, None]
        return self.to_outputs(means), np.sqrt(variance)

    def sample_observations(self, x: Matrix, rng: np.random.Generator) -> Matrix:
        """Return the outputs (m, n) with independent draws of the learnt noise."""
        values = []
        for model in (component.model for component in self.components):
            z = rng.normal(
                model.process.mean(model.encode_features(x)), model.process.raw_noise_std
            )
            values.append(model.process.transform.apply_inverse(z))
        return self.to_outputs(np.array(values))

    def draw_error_paths(
        self, anchors: Matrix, count: int, rng: np.random.Generator, *, is_noisy: bool
    ) -> Callable[[Matrix], Array]:
        """Return a map from points to `count` realizations of the error, shape (count, m, n).

        The truncation's error is the same at all points, so that it does not average away.
        """
        models, basis = [component.model for component in self.components], self.basis
        samplers = [
            draw_response_sampler(model, model.factors, anchors, count, rng, is_noisy=is_noisy)
            for model in models
        ]
        truncation = rng.standard_normal((count, len(self.truncation))) @ self.truncation

        def sample_errors(x: Matrix) -> Array:
            pairs = zip(samplers, models, strict=True)
            errors = np.stack([sample(x) - model.mean(x) for sample, model in pairs], axis=1)
            paths = basis.T @ errors
            paths += truncation[:, :, None]
            return paths

        return sample_errors

    def predict_held_out(self) -> Matrix:
        """Return the leave-one-out predictions of the training outputs, shape (m, n)."""
        return self.to_outputs(np.array([c.values - c.held_out_errors for c in self.components]))

    def _iter_block_columns(self) -> Iterator[list[int]]:
        for start, size in zip(np.cumsum([0, *self.sizes]), self.sizes, strict=False):
            columns = list(range(start, start + size))
            yield from [columns] if size > MAX_SEPARATE_ELEMENTS else ([j] for j in columns)

    def _fit_principal_components(
        self, x: Matrix, y: Matrix, columns: list[int], previous: Sequence[Component]
    ) -> tuple[list[Component], Matrix, Matrix]:
        """Return the components, their rows of the basis, and the truncation."""
        center, std = y.mean(axis=0), y[:, columns].std(axis=0)
        scale = np.maximum(std, _MIN_RELATIVE_SCALE * std.max() or 1.0)
        _, singular_values, axes = np.linalg.svd((y - center)[:, columns] / scale, False)
        variances = singular_values**2 / len(y)
        axes *= np.ptp(y[:, columns], axis=0) > 0  # round-off would make a constant element vary
        directions, projections = np.zeros((2, len(axes), y.shape[1]))
        directions[:, columns], projections[:, columns] = axes * scale, axes / scale
        block: list[Component] = []
        error_variance = 0.0
        for k in range(min(len(axes), _MAX_COMPONENT_COUNT)):
            start = previous[k] if k < len(previous) else Component(self.factors)
            start = start if k < _SEARCHED_COMPONENT_COUNT else block[-1]
            start = replace(
                start, selects_scales=False, selects_structure=k < _SEARCHED_COMPONENT_COUNT
            )
            low_runs = self._project_low_fidelity(projections[k], center)
            block.append(start.fit(x, (y - center) @ projections[k], low_runs))
            error_variance += np.mean(block[-1].held_out_errors ** 2)
            negligible = _NEGLIGIBLE_VARIANCE * variances.sum()
            if variances[k + 1 :].sum() <= max(_TRUNCATION_FRACTION * error_variance, negligible):
                break
        truncation = (np.sqrt(variances)[:, None] * directions)[len(block) :]
        return block, directions[: len(block)], truncation

    def _project_low_fidelity(self, projection: Vector, center: Vector) -> LowFidelityRuns | None:
        if self.low_fidelity is None:
            return None
        (x, y), columns = self.low_fidelity, np.flatnonzero(projection)
        values = (y - center)[:, columns] @ projection[columns]
        return (x, values) if np.isfinite(values).all() else None
