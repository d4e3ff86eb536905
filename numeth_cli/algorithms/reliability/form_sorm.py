"""The first- and second-order reliability methods (FORM and SORM), for several design points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import NormalDist

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from numeth_cli.algorithms.numerics.derivatives import FiniteDifferences, QuadraticExpansion
from numeth_cli.algorithms.numerics.noise import estimate_line_noise
from numeth_cli.algorithms.reliability.design_points import DesignPointSearchResult
from numeth_cli.algorithms.reliability.limit_state import LimitState
from numeth_cli.algorithms.reliability.surface import DesignPoint
from numeth_cli.arrays import Matrix, Vector

_RANK_TOLERANCE = 1e-4  # A unit normal this near the span of the others is linearly dependent.
_UNION_SAMPLE_COUNT, _MIN_REGION_SAMPLE_COUNT = 2**16, 500
# Noise enters a second difference as 4/step², which a step of this factor times √noise makes 1e-3.
_CURVATURE_STEP_FACTOR = 60


@dataclass(frozen=True)
class Boundary:
    """The region beyond a design point, or its complement, in coordinates u - `centre`."""

    point: DesignPoint
    centre: Vector
    # Negative in the region beyond; None at a kink, where the curvatures are undefined.
    margin: Callable[[Matrix], Vector] | None
    is_excluded: bool = False


# An intersection: a design point's own boundary, then those of its inactive components.
type IntersectionTerm = tuple[Boundary, ...]


@dataclass(frozen=True)
class SormResult:
    """Each formula's failure probability: None where the curvatures put it out of its range."""

    breitung: float | None
    hohenbichler: float | None
    tvedt: float | None
    curvatures: tuple[Vector, ...]  # of each design point; none at a corner

    @property
    def formulas(self) -> dict[str, float | None]:
        return {"breitung": self.breitung, "hohenbichler": self.hohenbichler, "tvedt": self.tvedt}

    def select_formula(self) -> tuple[str, float]:
        """Return the name and value of the most refined valid formula, or NaN if there is none."""
        valid = [(name, p) for name, p in self.formulas.items() if p is not None]
        return valid[-1] if valid else ("", np.nan)


def build_terms(g: LimitState, search: DesignPointSearchResult) -> list[IntersectionTerm]:
    """Return one term for each design point of a single limit state."""
    sign = -1.0 if search.origin_fails else 1.0

    def evaluate_margin(u: Matrix) -> Vector:
        return sign * g.try_evaluate(u)

    origin = np.zeros(g.dimension)
    return [
        (Boundary(point, origin, None if point.is_corner else evaluate_margin),)
        for point in search.points
    ]


def build_polyhedra(term: IntersectionTerm) -> list[DesignPoint]:
    """Return polyhedra whose union is `term`: an excluded corner gives one for each plane."""
    choices = []
    for boundary in term:
        normals = boundary.point.normals
        planes = np.column_stack([normals, boundary.point.offsets + normals @ boundary.centre])
        choices.append(list(-planes[:, None]) if boundary.is_excluded else [planes])
    polyhedra = []
    for planes in map(np.vstack, product(*choices)):
        planes = planes[np.argsort(-planes[:, -1])]  # Genz's weights vary least in this order.
        polyhedra.append(DesignPoint(term[0].point.u, planes[:, :-1], planes[:, -1]))
    return polyhedra


def compute_form_probability(terms: Sequence[IntersectionTerm], *, origin_fails: bool) -> float:
    """Return FORM's probability: Φ(-β) for one tangent plane, or the multinormal for several."""
    regions = [region for term in terms for region in build_polyhedra(term)]
    probability = estimate_union_probability(regions)
    return 1 - probability if origin_fails else probability


def compute_sorm_probability(
    terms: Sequence[IntersectionTerm], *, origin_fails: bool
) -> SormResult:
    """Return SORM's probabilities, from a paraboloid of the principal curvatures at each point."""
    curvatures = [[_compute_principal_curvatures(boundary) for boundary in term] for term in terms]

    def apply_formula(formula: Callable[[float, Vector], float]) -> float | None:
        shifted = [
            tuple(_shift_boundary(*pair, formula) for pair in zip(term, kappas, strict=True))
            for term, kappas in zip(terms, curvatures, strict=True)
        ]
        is_valid = all(np.isfinite(b.point.offsets).all() for term in shifted for b in term)
        return compute_form_probability(shifted, origin_fails=origin_fails) if is_valid else None

    return SormResult(
        apply_formula(compute_breitung_probability),
        apply_formula(compute_hohenbichler_probability),
        apply_formula(compute_tvedt_probability),
        tuple(kappas[0] for kappas in curvatures),
    )


def _shift_boundary(
    boundary: Boundary, kappa: Vector, formula: Callable[[float, Vector], float]
) -> Boundary:
    """Translate the planes to cut off the paraboloid's probability; NaN if `formula` is invalid."""
    if not kappa.size:
        return boundary
    point = boundary.point
    beta = point.distance if point.is_corner else float(point.offsets[0])
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        shift = -ndtri(formula(beta, kappa)) - beta
        offsets = point.offsets + shift * point.normals @ point.direction
    return replace(boundary, point=replace(point, offsets=offsets))


def compute_breitung_probability(beta: float, kappa: Vector) -> float:
    """Φ(-β) ∏(1 + βκ)^-½."""
    return float(ndtr(-beta) * np.prod((1 + beta * kappa) ** -0.5))


def compute_hohenbichler_probability(beta: float, kappa: Vector) -> float:
    """Φ(-β) ∏(1 + ψκ)^-½, with ψ = φ(β)/Φ(-β)."""
    return float(ndtr(-beta) * np.prod((1 + NormalDist().pdf(beta) / ndtr(-beta) * kappa) ** -0.5))


def compute_tvedt_probability(beta: float, kappa: Vector) -> float:
    """Tvedt's three terms, of which the first is Breitung's."""
    at_beta, at_beta_plus_one, at_beta_plus_i = (
        np.prod((1 + b * kappa) ** -0.5) for b in (beta, beta + 1, beta + 1j)
    )
    factor = beta * ndtr(-beta) - NormalDist().pdf(beta)
    corrections = (at_beta - at_beta_plus_one) + (beta + 1) * (at_beta - np.real(at_beta_plus_i))
    return float(np.real(ndtr(-beta) * at_beta + factor * corrections))


def estimate_union_probability(points: Sequence[DesignPoint]) -> float:
    """P(∪ Fⱼ) = Σⱼ P(Fⱼ) E[1 / (how many of the F hold) | Fⱼ], for the tangent regions Fⱼ.

    It is exact for one plane and for planes that do not overlap. Otherwise the overlap is sampled,
    with a fixed seed and no model call, to about three digits.
    """
    rng = np.random.default_rng(0)
    span = np.linalg.qr(np.vstack([point.normals for point in points]).T)[0]
    regions = [DesignPoint(p.u @ span, p.normals @ span, p.offsets) for p in points]
    total, n = 0.0, max(_UNION_SAMPLE_COUNT // len(regions), _MIN_REGION_SAMPLE_COUNT)
    for region in regions:
        u, weights = sample_polyhedron_genz(region, n, rng)
        overlap_count = sum(other.contains_points(u) for other in regions if other is not region)
        total += float(np.mean(weights / (1 + overlap_count)))
    return min(total, 1.0)


def sample_polyhedron_genz(
    region: DesignPoint, n: int, rng: np.random.Generator
) -> tuple[Matrix, Vector]:
    """Return `n` weighted normal points in `region`, by Genz's separation of variables.

    The mean weight is the multinormal integral. Each plane bounds the last axis that it depends
    on, so the planes may be linearly dependent, as the two sides of an interval are.
    """
    axes = np.empty((region.u.size, 0))
    last_axes = []
    for normal in region.normals:
        residual = normal - axes @ (normal @ axes)
        if (length := np.linalg.norm(residual)) > _RANK_TOLERANCE:
            axes = np.column_stack([axes, residual / length])
        last_axes.append(np.flatnonzero(abs(normal @ axes) > _RANK_TOLERANCE)[-1])
    z, log_weights = np.zeros((n, axes.shape[1])), np.zeros(n)
    for i in range(axes.shape[1]):
        rows = np.equal(last_axes, i)
        coefficients = region.normals[rows] @ axes
        slopes = coefficients[:, i]
        bounds = (region.offsets[rows] - z @ coefficients.T) / slopes
        log_tail = log_ndtr(-bounds[:, slopes > 0].max(axis=1))
        log_excess = log_ndtr(-bounds[:, slopes < 0].min(axis=1, initial=np.inf))
        fraction = -np.expm1(np.minimum(log_excess - log_tail, 0))  # of the tail, within bounds
        strata = (rng.permutation(n) + 0.5) / n
        z[:, i] = -ndtri_exp(log_tail + np.log1p(-fraction * (1 - strata)))
        with np.errstate(divide="ignore"):
            log_weights += log_tail + np.log(fraction)
    free = rng.standard_normal((n, len(axes)))
    return free + (z - free @ axes) @ axes.T, np.exp(log_weights)


def _compute_principal_curvatures(boundary: Boundary) -> Vector:
    """The principal curvatures along all the planes, positive where the region is convex."""
    point, margin = boundary.point, boundary.margin
    rank = np.linalg.matrix_rank(point.normals, _RANK_TOLERANCE)
    if margin is None or rank == point.u.size:
        return np.empty(0)
    tangents = np.linalg.svd(point.normals)[2][rank:]

    def evaluate_margin(u: Matrix) -> Matrix:
        return margin(u)[:, None]

    value = evaluate_margin(point.u[None])[0]
    noise = estimate_line_noise(evaluate_margin, point.u, value, np.where(point.u < 0, -1.0, 1.0))

    def differentiate_along(axes: Matrix, step: float) -> QuadraticExpansion:
        differences = FiniteDifferences(lambda t: evaluate_margin(point.u + t @ axes), 1, step=step)
        return differences.estimate_hessian(np.zeros(len(axes)), value)

    # These long steps stay in the tangent plane, since h may be far from linear across it.
    step = min(max(_CURVATURE_STEP_FACTOR * noise**0.5, noise**0.25), 1.0)
    tangent_hessian = differentiate_along(tangents, step).hessians[0]
    slope = abs(differentiate_along(point.direction[None], noise ** (1 / 3)).jacobian[0, 0])
    if not (np.isfinite(tangent_hessian).all() and slope > 0):
        return np.full(len(tangents), np.nan)
    return np.linalg.eigvalsh(tangent_hessian) / slope
