"""The pseudo standard error (PSE) of unreplicated factorial effects, after Lenth (1989)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from numeth_cli.algorithms.designs.blocking import compute_confounded_fraction
from numeth_cli.algorithms.designs.properties import find_contrast_words
from numeth_cli.algorithms.regression.anova import Anova, MixedAnova
from numeth_cli.algorithms.regression.least_squares import find_replicate_groups
from numeth_cli.arrays import Vector

MAX_SATURATED_RUNS = 4096
MIN_STRATUM_EFFECTS = 5


@dataclass(frozen=True)
class LenthResult:
    effects: dict[str, float]
    pse: float
    """The pseudo standard error of an effect."""
    dof: float
    margin: float
    simultaneous_margin: float

    @property
    def active(self) -> list[str]:
        """The effects beyond the margin of error, largest first."""
        magnitudes = {name: abs(effect) for name, effect in self.effects.items()}
        threshold = max(self.margin, 1e-12 * max(magnitudes.values()))
        ranked = sorted(magnitudes, key=lambda name: -magnitudes[name])
        return [name for name in ranked if magnitudes[name] > threshold]


def apply_lenth_method(effects: dict[str, float], confidence: float) -> LenthResult:
    """s₀ = 1.5 median|c|, PSE = 1.5 median of the |c| below 2.5 s₀, on m/3 degrees of freedom."""
    magnitudes, m = np.abs(list(effects.values())), len(effects)
    trimmed = magnitudes[magnitudes < 2.5 * 1.5 * np.median(magnitudes)]
    pse = 1.5 * float(np.median(trimmed)) if trimmed.size else 0.0
    t = stdtrit(m / 3, [(1 + confidence) / 2, (1 + confidence ** (1 / m)) / 2])
    return LenthResult(effects, pse, m / 3, float(t[0] * pse), float(t[1] * pse))


def estimate_unreplicated_effects(
    anova: Anova, names: Sequence[str], weights: dict[str, Vector]
) -> dict[str, float] | None:
    """Return the effects if Lenth's method applies: at least 3, uncorrelated, of equal variance.

    Only centre points may be replicated. A regular two-level fraction gives all its contrasts.
    """
    layout = anova.layout
    rows = ~layout.is_center_point
    settings = np.array([c.index[rows] for c in layout.codings], dtype=float).T
    if find_replicate_groups(settings) is not None:
        return None
    effects = _estimate_saturated_contrasts(anova, names)
    if effects is None and len(weights) >= 3:
        effects = _estimate_orthogonal_effects(anova, weights)
    return effects if effects and len(effects) >= 3 else None


def _estimate_orthogonal_effects(
    anova: Anova, weights: dict[str, Vector]
) -> dict[str, float] | None:
    loadings = np.array([anova.compute_loadings(w) for w in weights.values()])
    covariance = loadings @ loadings.T
    if not np.allclose(covariance / covariance[0, 0], np.eye(len(weights)), atol=1e-9):
        return None
    return {name: anova.estimate_contrast(w)[0] for name, w in weights.items()}


def screen_strata(
    anova: MixedAnova, weights: dict[str, Vector], confidence: float
) -> dict[int, LenthResult]:
    """Apply Lenth's method to each stratum without an error term, by the index of its variance."""
    strata: dict[int, dict[str, Vector]] = {}
    for name, w in weights.items():
        slopes = anova.components.gradients @ w @ w
        if np.isnan(anova.compute_dof(w)):
            strata.setdefault(int(np.argmax(slopes > 1e-9 * slopes.max())), {})[name] = w
    return {
        index: apply_lenth_method(effects, confidence)
        for index, members in sorted(strata.items())
        if len(members) >= MIN_STRATUM_EFFECTS
        and (effects := _estimate_orthogonal_effects(anova, members))
    }


def _estimate_saturated_contrasts(anova: Anova, names: Sequence[str]) -> dict[str, float] | None:
    layout = anova.layout
    rows = ~layout.is_center_point
    signs = np.vstack([coding.contrasts[:, rows] for coding in layout.codings]).T
    two_level = signs.shape[1] == len(names) and (np.abs(signs) == 1).all()
    words = find_contrast_words(signs) if two_level and len(signs) <= MAX_SATURATED_RUNS else None
    if words is None:
        return None
    second_term = layout.terms[1]
    blocks = np.zeros(len(signs), dtype=int)
    if not second_term.factors:
        blocks = np.unique(second_term.columns.T[rows], axis=0, return_inverse=True)[1].ravel()
    effects = {}
    for word in list(words.values())[1:]:
        column = signs[:, word].prod(axis=1)
        confounded_fraction = compute_confounded_fraction(column[:, None], blocks)
        if 0 < confounded_fraction < 1:
            return None
        if not confounded_fraction:
            name = "*".join(names[j] for j in sorted(word))
            effects[name] = float(2 * column @ anova.centered[rows] / len(column))
    return effects
