"""Elementary-effects screening (Morris, 1991), with μ* and groups (Campolongo et al., 2007).

An effect is the output's change per unit of an input's CDF. Step lengths are random in
[1/4, 3/4], because a fixed grid would alias a periodic output.
"""

from dataclasses import dataclass

import numpy as np

from numeth_cli.algorithms.probability.distribution import ALMOST_ONE, ALMOST_ZERO
from numeth_cli.algorithms.probability.estimate import UNDEFINED, Estimate
from numeth_cli.algorithms.probability.estimators import (
    estimate_mean,
    estimate_variance,
    variance_to_std,
)
from numeth_cli.algorithms.sensitivity.indices import Groups, PseudoValues, SensitivityIndices
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.arrays import Indices as Integers

_TABLE_STRETCH = 3  # The weight of a step's length in a row's influence; 2 suits a uniform table.


@dataclass(frozen=True)
class MorrisTrajectories:
    """r trajectories, each of which moves every one of k groups once."""

    points: Matrix  # (r (k + 1), d), in the unit cube
    step_indices: Integers  # (r, k): at which step each group moves
    steps: Matrix  # (r, k): how far it moves; for several inputs, on average and unsigned

    @classmethod
    def draw_trajectories(
        cls, r: int, dimension: int, groups: Groups, rng: np.random.Generator
    ) -> MorrisTrajectories:
        # One row per trajectory, so that the first trajectories do not depend on r.
        draws = rng.random((r, 2 * dimension + len(groups)))
        start, shift, order = np.split(draws, [dimension, 2 * dimension], axis=1)
        end = (start + 0.25 + shift / 2) % 1
        step_indices = order.argsort(axis=1)
        column_steps = np.zeros((r, dimension), np.intp)
        steps = np.empty((r, len(groups)))
        for i, columns in enumerate(groups):
            column_steps[:, columns] = step_indices[:, [i]]
            moves = (end - start)[:, columns]
            steps[:, i] = moves[:, 0] if len(columns) == 1 else abs(moves).mean(axis=1)
        moved = column_steps[:, None, :] < np.arange(len(groups) + 1)[None, :, None]
        points = np.where(moved, end[:, None, :], start[:, None, :]).reshape(-1, dimension)
        return cls(np.clip(points, ALMOST_ZERO, ALMOST_ONE), step_indices, steps)

    def compute_elementary_effects(self, y: Vector) -> Matrix:
        """The elementary effects (r, k), from the output at `points`."""
        changes = np.diff(y.reshape(len(self.step_indices), -1), axis=1)
        return np.take_along_axis(changes, self.step_indices, axis=1) / self.steps

    def select_trajectories(self, indices: Integers) -> MorrisTrajectories:
        points = self.points.reshape(len(self.steps), -1, self.points.shape[1])[indices]
        return MorrisTrajectories(
            np.vstack(list(points)), self.step_indices[indices], self.steps[indices]
        )

    def iter_pseudo_values(self, outputs: Matrix) -> PseudoValues:
        """For `outputs` at `points`."""
        effects: Array = np.array([self.compute_elementary_effects(y) for y in outputs])
        for i, lengths in enumerate(abs(self.steps).T):
            effect = effects[:, :, i]
            # An extreme row of a table also stretches the input's change per unit of its CDF.
            stretch = _TABLE_STRETCH * (lengths / lengths.mean() - 1)
            for kind, values in (("mu_star", abs(effect)), ("mu", effect)):
                yield (kind, i), values + values.mean(axis=1, keepdims=True) * stretch
            sigma = effect.std(axis=1, keepdims=True)
            squares = (effect - effect.mean(axis=1, keepdims=True)) ** 2
            yield ("sigma", i), (squares + sigma**2) / np.where(sigma > 0, 2 * sigma, 1)


def estimate_morris_measures(
    effects: Matrix, groups: Groups, confidence: float
) -> SensitivityIndices:
    """μ* = E|effect| ranks the inputs; σ is large where one is nonlinear or interacts."""
    measures: dict[str, list[Estimate]] = {"mu_star": [], "mu": [], "sigma": []}
    for column, members in zip(effects.T, groups, strict=True):
        valid = column[~np.isnan(column)]
        signed = len(members) == 1 and valid.size > 1
        measures["mu_star"].append(estimate_mean(abs(valid), confidence))
        measures["mu"].append(estimate_mean(valid, confidence) if signed else UNDEFINED)
        sigma = variance_to_std(estimate_variance(valid, confidence)) if signed else UNDEFINED
        measures["sigma"].append(sigma)
    return SensitivityIndices(measures, is_constant=bool(np.nanmax(abs(effects), initial=-1) == 0))
