"""Construction of the proposal distribution from the `importance` block."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.mixture import Mixture
from numeth_cli.algorithms.probability.space import Coordinate, InputSpace
from numeth_cli.algorithms.sampling.cross_entropy import (
    build_laplace_mixture,
    fit_cross_entropy_proposal,
)
from numeth_cli.algorithms.sampling.integrand_modes import find_integrand_modes
from numeth_cli.algorithms.sampling.sources import (
    DefensiveProposal,
    ExplicitProposal,
    MixtureProposal,
)
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import RunError, SpecError, raise_spec_errors, suggest_choices
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.common.events import build_margin_formula
from numeth_cli.studies.common.outputs import flatten_outputs
from numeth_cli.studies.common.sampling.batch_evaluation import Event, Model
from numeth_cli.studies.mc_run.spec import ImportanceSpec, RunSpec

MAX_MIXTURE_DIMENSION = 1000
# In more dimensions, cross-entropy loses minor failure regions, so design points are added.
_MAX_LOW_DIMENSION, _DESIGN_POINT_FRACTION = 3, 1 / 3
_MIN_COMPONENT_WEIGHT = 0.05  # Added to each design point's weight relative to the nearest one.
_MISSED_REGIONS_WARNING = (
    "The event may have more regions than the search found, and its probability may be too low: "
    "check it with mc reliability."
)


def build_explicit_proposal(spec: ImportanceSpec, space: InputSpace) -> DefensiveProposal | None:
    """Return the input space with the proposal's marginals, or None if a mixture is requested."""
    key = ("importance", "proposal")
    if not space.dimension:
        raise SpecError("needs an input that varies", "importance")
    if isinstance(spec.proposal, str):
        if space.dimension > MAX_MIXTURE_DIMENSION:
            raise SpecError(f"a mixture takes at most {MAX_MIXTURE_DIMENSION} inputs", key)
        return None
    if not spec.proposal:
        raise SpecError("needs a distribution for at least one input", key)
    varying = [name for name in space.shapes if name not in space.constants]
    hints = {name: suggest_choices(name, varying) for name in spec.proposal if name not in varying}
    raise_spec_errors(
        [SpecError(f"{k!r} is not a varying input; {hint}", (*key, k)) for k, hint in hints.items()]
    )
    proposal_space = build_input_space(spec.proposal, values=space.constants, key=key)
    if proposal_space.conditionals:
        raise SpecError("its parameters may only name constants", key)
    coordinates = list(space.coordinates)
    for name in spec.proposal:
        columns, new = space.get_columns(name), proposal_space.get_columns(name)
        if len(new) not in (1, len(columns)):
            raise SpecError(f"must be a distribution, for {len(columns)} value(s)", (*key, name))
        for j, k in zip(columns, new * (len(columns) // len(new)), strict=True):
            if any(j in rows.columns for rows in space.joint_rows):
                message = (
                    "is drawn together with other columns of its table, so it takes no proposal"
                )
                raise SpecError(message, (*key, name))
            replacement = proposal_space.coordinates[k]
            if mismatch := _describe_incompatibility(coordinates[j], replacement, spec.defensive):
                raise SpecError(mismatch, (*key, name))
            coordinates[j] = replace(coordinates[j], marginal=proposal_space.marginals[k])
    conditionals = tuple(
        c for c in space.conditionals if coordinates[c.columns[0]].input not in spec.proposal
    )
    proposal = replace(space, coordinates=tuple(coordinates), conditionals=conditionals)
    return ExplicitProposal(space, spec.defensive, proposal)


def _describe_incompatibility(old: Coordinate, new: Coordinate, defensive: float) -> str | None:
    p, q = old.marginal, new.marginal
    assert p and q
    if p.discrete != q.discrete:
        return f"must be {'discrete' if p.discrete else 'continuous'}, as the input is"
    if (old.labelled or new.labelled) and old.levels != new.levels:
        return "must list the input's own labels, in the same order"
    x = p.build_quadrature()[0] if p.discrete else p.ppf(np.linspace(0, 1, 20_001)[1:-1])
    narrower = q.support[0] > p.support[0] or q.support[1] < p.support[1]
    if not defensive and (narrower or np.isneginf(q.log_pdf(x)).any()):
        return (
            f"the proposal never draws some values that {old.name} can take, which would bias "
            "every estimate: widen it, or set defensive above 0"
        )
    return None


@dataclass(frozen=True)
class ProposalFitResult:
    proposal: MixtureProposal
    details: dict[str, Any]
    warning: str | None = None


def fit_mixture_proposal(
    run_spec: RunSpec,
    space: InputSpace,
    events: Mapping[str, Event],
    models: tuple[Model, Model],
    rng: np.random.Generator,
    *,
    is_inexpensive: bool,
) -> ProposalFitResult:
    """`models` holds the model, and a variant that returns NaN on failure, for searches."""
    spec, samples = run_spec.importance, run_spec.samples
    assert spec
    event = events.get(next(iter(events), "") if spec.target is None else spec.target)
    d, warning = space.dimension, None
    function, probe = (_build_integrand(spec.target, event, space, model) for model in models)
    details: dict[str, Any] = {}
    if spec.proposal == "cross_entropy":
        round_size = spec.adaptation_samples or max(
            10_000 if is_inexpensive else samples // 10, 100, 20 * d
        )
        adapted = fit_cross_entropy_proposal(
            function, d, round_size, rng, is_event=event is not None
        )
        mixture, details["rounds"] = adapted.mixture, adapted.rounds
        if not adapted.converged:
            warning = (
                f"Cross-entropy did not reach its target in {adapted.rounds} rounds, so the "
                "proposal may miss it. Raise importance.adaptation_samples, or use mc reliability."
            )
        if event and d > _MAX_LOW_DIMENSION:
            found, search_warning = _build_design_point_mixture(
                probe, d, rng, is_inexpensive=is_inexpensive
            )
            warning = warning or search_warning
            mixture = mixture.combine_with(found, _DESIGN_POINT_FRACTION) if found else mixture
    elif event:
        found, warning = _build_design_point_mixture(probe, d, rng, is_inexpensive=is_inexpensive)
        if found is None:
            raise RunError("no point of the event was found: try proposal: cross_entropy")
        mixture = found
    elif peaks := find_integrand_modes(
        probe, d, 16 if is_inexpensive else 4, rng, is_inexpensive=is_inexpensive
    ):
        mixture = build_laplace_mixture(peaks)
    else:
        raise RunError("the output was zero wherever its modes were sought: state a proposal")
    centres = space.to_table(space.from_normal(mixture.means))
    details["components"] = [
        {"weight": weight, "centre": {name: column[k] for name, column in centres.items()}}
        for k, weight in enumerate(mixture.weights)
    ]
    return ProposalFitResult(MixtureProposal(space, spec.defensive, mixture), details, warning)


def _build_integrand(
    target: str | None, event: Event | None, space: InputSpace, model: Model
) -> Callable[[Matrix], Vector]:
    """In standard normal space: the output, or a margin that is positive inside the event."""
    conditions = (event.formula, event.given) if event else ()
    margins = [build_margin_formula(condition) for condition in conditions if condition]

    def evaluate_integrand(z: Matrix) -> Vector:
        batch = space.to_batch(space.from_normal(z))
        outputs = model(batch)
        if margins:
            values = {**batch, **outputs}
            return np.min([np.broadcast_to(margin(values), len(z)) for margin in margins], axis=0)
        columns = flatten_outputs(outputs)
        return columns[target or next(iter(columns))]

    return evaluate_integrand


def _build_design_point_mixture(
    margin: Callable[[Matrix], Vector], d: int, rng: np.random.Generator, *, is_inexpensive: bool
) -> tuple[Mixture | None, str | None]:
    """Return unit Gaussians at the event's design points, and a warning if some may be missing."""
    from numeth_cli.algorithms.reliability.design_points import find_design_points
    from numeth_cli.algorithms.reliability.limit_state import LimitState

    calls = (20_000 if is_inexpensive else 200) * (d + 1)
    g = LimitState(lambda z, _tolerate: -margin(z), d, 2 * calls, is_inexpensive)
    search = find_design_points(
        g, rng, 2_000 if is_inexpensive else 100 + 10 * min(d, 30), calls, coarse=not is_inexpensive
    )
    centres = np.array([point.u for point in search.points] or search.unconverged_points[:8])
    if search.origin_fails:
        centres = np.zeros((1, d))
    if not len(centres):
        return None, None
    squares = (centres**2).sum(axis=1)
    weights = np.exp((squares.min() - squares) / 2) + _MIN_COMPONENT_WEIGHT
    mixture = Mixture.from_covariances(weights, centres, np.tile(np.eye(d), (len(centres), 1, 1)))
    is_incomplete = search.may_be_incomplete and not search.origin_fails
    return mixture, _MISSED_REGIONS_WARNING if is_incomplete else None
