"""Name resolution, validation and method selection, before any evaluation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from numeth_cli.algorithms.optimization.methods import (
    CAPABILITIES,
    Incompatibility,
    Method,
    ProblemRequirements,
    get_max_variables,
    iter_incompatibilities,
    list_compatible_methods,
)
from numeth_cli.algorithms.optimization.presets import EXPENSIVE
from numeth_cli.algorithms.optimization.problem import ExplicitConstraints
from numeth_cli.algorithms.optimization.stochastic.sample_sizes import (
    EXPENSIVE_SAMPLING,
    INEXPENSIVE_SAMPLING,
)
from numeth_cli.arrays import Batch, Indices, Matrix
from numeth_cli.errors import SpecError, raise_spec_errors, suggest_choices
from numeth_cli.formula import FormulaChain
from numeth_cli.formula.shapes import Shape
from numeth_cli.formula.tree import Name
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import is_uncertain
from numeth_cli.studies.common.symmetry import build_symmetry_group, require_equal_domains
from numeth_cli.studies.opt_minimize.objectives_constraints import (
    ObjectivesAndConstraints,
    parse_goals,
)
from numeth_cli.studies.opt_minimize.responses import infer_goal_widths, stack_columns
from numeth_cli.studies.opt_minimize.spec import MinimizeSpec
from numeth_cli.studies.opt_minimize.uncertain.inputs import UncertainInputs
from numeth_cli.studies.opt_minimize.uncertain.measures import GoalStatistics
from numeth_cli.studies.opt_minimize.uncertain.sampling import validate_statistics
from numeth_cli.studies.opt_minimize.variables import DesignVariables
from numeth_cli.studies.study import Context
from numeth_cli.text_format import join_words

if TYPE_CHECKING:
    from numeth_cli.studies.opt_minimize.solution import MinimizeResult

MAX_BAYESIAN_EVALUATIONS = 2000
# `auto` selects Bayesian optimization if `max_evaluations` is below what these searches need.
_MAX_GLOBAL_DESIGNS, _GLOBAL_DESIGNS_PER_VARIABLE = 300, 50
_LOCAL_DESIGNS_PER_VARIABLE, _PARETO_DESIGNS = 15, 1000
_SAMPLED_DESIGN_FACTOR = 4  # Under uncertainty, for its corrections and repeated searches.
_MAX_AUTO_RUNS = 400  # Of an emulator, whatever the budget.
_INCOMPATIBILITY_MESSAGES = {
    Incompatibility.BOUNDED: "cannot handle bounds, and {bounded} has one",
    Incompatibility.UNBOUNDED: "requires finite bounds, and {unbounded} lacks low or high",
    Incompatibility.DISCRETE: "needs continuous variables, and {discrete} is integer or has levels",
    Incompatibility.INEQUALITY: "cannot handle constraints, such as {inequality}",
    Incompatibility.EQUALITY: "cannot handle equality constraints, such as {equality}",
    Incompatibility.OBJECTIVE_COUNT: "takes one objective, not {objective_count}",
    Incompatibility.VARIABLE_COUNT: "takes at most {limit:,} variables, not {variable_count:,}",
}


@dataclass(frozen=True)
class MinimizePlan:
    variables: DesignVariables
    goals: ObjectivesAndConstraints
    evaluator: Evaluator | None
    formulas: FormulaChain | None  # The whole model, if it is formulas or there is none.
    widths: list[int | None]
    uncertainty: UncertainInputs | None
    method: Method
    is_global: bool
    symmetry: Indices | None
    max_runs: int | None = None  # Of an emulator of the outputs; None if there is no emulator.
    emulated_search: Callable[[], MinimizeResult] | None = None

    @property
    def is_inexpensive(self) -> bool:
        return self.evaluator is None or self.evaluator.is_inexpensive

    @property
    def is_external(self) -> bool:
        return self.evaluator is not None and bool(self.evaluator.binding.spec.external)

    def resolve_designs(self, designs: Matrix) -> Matrix:
        """Return the designs at which an external model was run in place of `designs`."""
        assert self.evaluator is not None
        requested = self.variables.to_batch(designs)
        batches = requested, self.evaluator.resolve_settings(requested)
        before, after = (self.variables.from_batch(each, checks_bounds=False) for each in batches)
        return np.where(before == after, designs, after)

    def run_model(self, batch: Batch) -> Batch:
        """Evaluate `batch`. NaN from an inexpensive model is an undefined point, not a failure."""
        if self.evaluator is None:
            return {}
        tolerate = self.evaluator.is_inexpensive and not self.evaluator.skips_failures
        return self.evaluator(batch, tolerate=tolerate)

    def build_explicit_constraints(self, widths: list[int]) -> ExplicitConstraints | None:
        """The constraints that name only design variables and constants."""
        constraints, names = self.goals.constraints, self.variables.space.shapes.keys()
        is_explicit = [constraint.standard_form.names <= names for constraint in constraints]
        if not any(is_explicit):
            return None

        def evaluate_constraints(points: Matrix) -> Matrix:
            batch = self.variables.to_batch(points)
            rows = [c.standard_form(batch) for c in compress(constraints, is_explicit)]
            return stack_columns(rows, len(points))

        return ExplicitConstraints(
            np.repeat(is_explicit, widths[len(self.goals.objectives) :]), evaluate_constraints
        )


def build_plan(spec: MinimizeSpec, context: Context) -> MinimizePlan:
    variables, goals = _build_design_variables(spec), parse_goals(spec)
    measures = GoalStatistics(goals, variables.space.constants)
    inputs = variables.space.shapes
    uncertainty = None
    if spec.uncertain_names:
        initial_design = variables.describe_design(variables.domain.initial_point)
        uncertainty = UncertainInputs(spec, measures, initial_design)
        inputs = uncertainty.initial_space.shapes
    elif measures.by_name:
        name = next(iter(measures.by_name))
        hint = "give an input a dist and list the others under `variables`, or remove it"
        raise SpecError(f"{name} needs an uncertain input: {hint}", measures.keys[name])

    referenced_names = goals.names | (uncertainty.parameter_names if uncertainty else set())
    evaluator = None
    if spec.model:
        evaluator = context.create_evaluator(spec.model, inputs, used_elsewhere=referenced_names)
    is_inexpensive = evaluator is None or evaluator.is_inexpensive
    formulas = FormulaChain({}) if evaluator is None else evaluator.formulas
    shapes = {**inputs, **_infer_output_shapes(evaluator, goals, inputs)}
    if uncertainty is None:
        widths = infer_goal_widths(goals, measures.rows, shapes)
    else:
        validate_statistics(measures, shapes)
        widths = [1] * len(measures.rows)
        uncertainty.preset = INEXPENSIVE_SAMPLING if is_inexpensive else EXPENSIVE_SAMPLING
        uncertainty.should_use_expansion()  # Validates `estimator` and `samples`.
    if formulas is not None:
        _warn_unused_variables(variables, referenced_names | formulas.names, context)
    _validate_gradient_option(spec, formulas)

    requirements = _derive_requirements(variables, goals)
    _validate_method(spec.method, requirements)
    domain = variables.domain
    method, is_global = spec.method, CAPABILITIES[spec.method].is_global
    if method == "auto":
        is_global = bool(np.isnan(domain.start).any() or (is_inexpensive and requirements.discrete))
    symmetry = build_symmetry_group(spec.symmetry, variables.space.names)
    require_equal_domains(symmetry, variables.space.coordinates)
    plan = MinimizePlan(
        variables, goals, evaluator, formulas, widths, uncertainty, method, is_global, symmetry
    )
    if _should_use_bayesian(spec, plan, requirements):
        plan = replace(plan, method="bayesian", is_global=True)
    if plan.method == "bayesian":
        plan = _plan_bayesian_search(spec, plan, requirements)
    elif spec.max_evaluations == 0 or spec.low_fidelity:
        key = "low_fidelity" if spec.low_fidelity else "max_evaluations"
        hint = "a `model`, bounds on every variable, and method: auto or bayesian"
        raise SpecError(f"calls for a surrogate, which needs {hint}", key)
    return plan


def _build_design_variables(spec: MinimizeSpec) -> DesignVariables:
    varying_names = spec.varying_names
    candidate_names = [name for name in varying_names if not is_uncertain(spec.inputs[name])]
    if not candidate_names or spec.variables == []:
        hint = "give an input low and high, a start, or levels"
        raise SpecError(f"there is nothing to optimise: {hint}", "inputs")
    if spec.variables is None and spec.uncertain_names:
        raise SpecError(
            f"{spec.uncertain_names[0]} is uncertain, so list the design variables, "
            f"as in variables: [{', '.join(candidate_names[:5])}]",
            "variables",
        )
    errors = []
    for index, name in enumerate(spec.variables or ()):
        if name not in spec.inputs:
            message = f"{name!r} is not an input; {suggest_choices(name, candidate_names)}"
        elif name not in candidate_names:
            kind = "a distribution" if name in varying_names else "a constant"
            message = f"{name} is {kind}, and a design variable needs a range, a start or levels"
        else:
            continue
        errors.append(SpecError(message, ("variables", index)))
    errors += [
        SpecError(f"{name} has a start but is not among the variables: add it", "variables")
        for name in spec.uncertain_names
        if "start" in spec.inputs[name].get_specified_values()
    ]
    raise_spec_errors(errors)
    uncertain_names = spec.uncertain_names
    deterministic_inputs = {n: item for n, item in spec.inputs.items() if n not in uncertain_names}
    return DesignVariables(build_input_space(deterministic_inputs, unbounded=True))


def _infer_output_shapes(
    evaluator: Evaluator | None, goals: ObjectivesAndConstraints, shapes: Mapping[str, Shape]
) -> Mapping[str, Shape]:
    if evaluator is None:
        return {}
    if evaluator.output_shapes is None:
        return dict.fromkeys(goals.names - shapes.keys())
    return evaluator.output_shapes


def _warn_unused_variables(
    variables: DesignVariables, used_names: frozenset[str], context: Context
) -> None:
    if unused_names := [name for name in variables.input_names if name not in used_names]:
        context.add_warning(
            f"No formula uses {join_words(unused_names, 'or')}, so the optimum is not unique."
        )


def _validate_gradient_option(spec: MinimizeSpec, formulas: FormulaChain | None) -> None:
    is_vectorised = (
        spec.model is not None and spec.model.python is not None and spec.model.vectorized
    )
    if spec.gradient in ("exact", "complex") and spec.uncertain_names:
        raise SpecError("statistics need finite differences: use central", "gradient")
    if spec.gradient == "exact" and formulas is None:
        raise SpecError("exact is available only for formulas: use forward or central", "gradient")
    if spec.gradient == "complex" and formulas is None and not is_vectorised:
        requirement = (
            "formulas, or a Python function with vectorized: true that takes complex arrays"
        )
        raise SpecError(f"a complex step needs {requirement}: use central", "gradient")


def _derive_requirements(
    variables: DesignVariables, goals: ObjectivesAndConstraints
) -> ProblemRequirements:
    domain, names = variables.domain, np.array(variables.space.names)
    has_bound = np.isfinite(domain.low) | np.isfinite(domain.high)
    return ProblemRequirements(
        bounded=next(iter(names[has_bound]), ""),
        unbounded=next(iter(names[~domain.is_bounded]), ""),
        discrete=next(iter(names[domain.is_integer]), ""),
        inequality=next((c.name for c in goals.constraints if not c.is_equality), ""),
        equality=next((c.name for c in goals.constraints if c.is_equality), ""),
        objective_count=len(goals.objectives),
        variable_count=domain.dimension,
    )


def _validate_method(method: Method, requirements: ProblemRequirements) -> None:
    if incompatibility := next(iter_incompatibilities(method, requirements), None):
        compatible_methods = list_compatible_methods(requirements)
        hint = f"; use {', '.join(compatible_methods)}" if compatible_methods else ""
        limit = get_max_variables(method, requirements)
        reason = _INCOMPATIBILITY_MESSAGES[incompatibility].format(
            **vars(requirements), limit=limit
        )
        raise SpecError(f"{method} {reason}{hint}", "method")


def _should_use_bayesian(
    spec: MinimizeSpec, plan: MinimizePlan, requirements: ProblemRequirements
) -> bool:
    """Return whether `auto` needs a surrogate to stay within `max_evaluations`."""
    limit, domain = spec.max_evaluations, plan.variables.domain
    if spec.method != "auto" or spec.estimator != "auto" or not plan.evaluator:
        return False
    if any(iter_incompatibilities("bayesian", requirements)):
        return False
    if plan.is_external and (spec.batch > 1 or spec.reuse):
        return True
    if limit is None:  # Nobody runs the thousands of designs of a global search by hand.
        is_long = plan.is_global or requirements.objective_count > 1 or plan.uncertainty is not None
        return plan.is_external and is_long and bool(domain.is_free.any())
    if spec.low_fidelity:
        return True
    if requirements.objective_count > 1:
        design_count = _PARETO_DESIGNS
    elif plan.is_global or requirements.discrete:
        design_count = min(_GLOBAL_DESIGNS_PER_VARIABLE * domain.dimension, _MAX_GLOBAL_DESIGNS)
    else:
        has_exact_gradient = plan.formulas is not None and not plan.uncertainty
        design_count = _LOCAL_DESIGNS_PER_VARIABLE * (
            2 if has_exact_gradient else domain.dimension + 1
        )
    if plan.uncertainty:
        per_design, validation = plan.uncertainty.estimate_run_counts()
        return limit <= _SAMPLED_DESIGN_FACTOR * (design_count * per_design + validation)
    is_enumerable = not domain.is_free.any() and domain.combination_count <= min(
        limit, EXPENSIVE.max_enumerated_count
    )
    return limit <= design_count and not (is_enumerable and requirements.objective_count == 1)


def _plan_bayesian_search(
    spec: MinimizeSpec, plan: MinimizePlan, requirements: ProblemRequirements
) -> MinimizePlan:
    """Emulate the model's outputs, unless a process of each goal serves as well."""
    limit = spec.max_evaluations
    if (
        spec.method == "bayesian"
        and not plan.uncertainty
        and (limit or 0) > MAX_BAYESIAN_EVALUATIONS
    ):
        message = f"is {limit:,}, but bayesian takes at most {MAX_BAYESIAN_EVALUATIONS:,}: use auto"
        raise SpecError(message, "max_evaluations")
    if spec.initial and spec.initial >= (limit or MAX_BAYESIAN_EVALUATIONS):
        message = f"is {spec.initial:,}, which uses the whole budget: raise max_evaluations"
        raise SpecError(message, "initial")
    needs_emulator = bool(
        requirements.equality or requirements.objective_count > 1 or limit == 0 or spec.low_fidelity
    )
    if plan.evaluator is None:
        if needs_emulator:
            raise SpecError("bayesian needs a `model` for this problem: use auto", "method")
        return plan
    if plan.uncertainty:
        needs_emulator |= limit is not None or plan.is_external
    elif plan.symmetry is None:
        is_composite = spec.method == "auto" and not _has_plain_goals(plan, plan.evaluator)
        needs_emulator |= bool(spec.reuse) or is_composite
    if not needs_emulator:
        return plan
    if plan.symmetry is not None:
        raise SpecError(
            "cannot be combined with equality constraints, several objectives, low_fidelity, or "
            "max_evaluations under uncertainty or of 0: remove it",
            "symmetry",
        )
    if limit is None:
        limit = (spec.initial or 0) + 20 + 15 * requirements.variable_count
    is_explicit = spec.method == "bayesian" and not plan.uncertainty
    return replace(plan, max_runs=limit if is_explicit else min(limit, _MAX_AUTO_RUNS))


def _has_plain_goals(plan: MinimizePlan, evaluator: Evaluator) -> bool:
    """Whether all variables reach the model, and no goal transforms or combines its outputs."""
    space, derived = plan.variables.space, evaluator.binding.spec.derived
    formulas = [objective.formula for objective in plan.goals.objectives]
    for constraint in plan.goals.constraints:
        if not constraint.standard_form.names <= space.shapes.keys():
            formulas += [side for side in constraint.sides if side.names - space.constants.keys()]
    return set(plan.variables.input_names) <= set(evaluator.input_names) and all(
        isinstance(formula.tree, Name) and formula.names.isdisjoint({*space.shapes, *derived})
        for formula in formulas
    )
