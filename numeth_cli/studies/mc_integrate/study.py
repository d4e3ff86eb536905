"""`mc integrate`: the means of a model's outputs, by quadrature."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.errors import SpecError
from numeth_cli.models.evaluator import Evaluator
from numeth_cli.models.forecast import EvaluationCount
from numeth_cli.results import Result
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.studies.mc_integrate.laplace import integrate_laplace
from numeth_cli.studies.mc_integrate.quadrature import integrate_by_quadrature
from numeth_cli.studies.mc_integrate.sizing import IntegrationScheme, choose_scheme
from numeth_cli.studies.mc_integrate.spec import EXPENSIVE_BUDGET, IntegrateSpec
from numeth_cli.studies.study import Context, Study

if TYPE_CHECKING:
    from numeth_cli.studies.common.emulation.emulator import Emulator

MAX_LAPLACE_DIMENSION = 200
_EMULATOR_SAMPLE_COUNT = 2**17
_LAPLACE_COST = 25  # Evaluations for each start and input.


@dataclass(frozen=True)
class IntegratePlan:
    space: InputSpace
    evaluator: Evaluator
    scheme: IntegrationScheme | None  # None for Laplace's approximation.
    emulator: Emulator | None = None  # Uses reused runs, which a grid's nodes would not match.


def prepare(spec: IntegrateSpec, context: Context) -> IntegratePlan:
    space = build_input_space(spec.inputs, spec.correlation, spec.copulas)
    context.register_input_space(space)
    if not space.dimension:
        raise SpecError("needs at least one input that varies", "inputs")
    evaluator = context.create_evaluator(spec.model, space.shapes)
    if (
        spec.reuse
        and spec.method == "auto"
        and not spec.level
        and evaluator.budget.limit <= EXPENSIVE_BUDGET
    ):
        from numeth_cli.studies.common.emulation.emulator import Emulator
        from numeth_cli.studies.common.emulation.region import Region
        from numeth_cli.studies.common.emulation.spec import EmulationSpec

        emulator = Emulator(
            EmulationSpec(), context, evaluator, Region.from_space(space), reproduces_noise=True
        )
        return IntegratePlan(
            space, evaluator, IntegrationScheme(None, _EMULATOR_SAMPLE_COUNT), emulator
        )
    if spec.method != "laplace":
        scheme = choose_scheme(
            spec,
            space,
            is_inexpensive=evaluator.is_inexpensive,
            has_model_errors=bool(evaluator.model.error_sources),
        )
        return IntegratePlan(space, evaluator, scheme)
    if not space.continuous:
        raise SpecError("laplace needs continuous inputs: use gauss or sparse_grid", "method")
    if space.dimension > MAX_LAPLACE_DIMENSION:
        message = f"laplace takes at most {MAX_LAPLACE_DIMENSION} inputs, not {space.dimension}"
        raise SpecError(f"{message}: use mc run", "method")
    return IntegratePlan(space, evaluator, None)


def run(spec: IntegrateSpec, plan: IntegratePlan, context: Context) -> Result:
    if plan.scheme and (emulator := plan.emulator):
        from numeth_cli.studies.common.emulation.report import add_emulator_report

        emulator.train_surrogate()
        result = integrate_by_quadrature(spec, plan.space, emulator.evaluator, plan.scheme, context)
        return add_emulator_report(result, emulator)
    if plan.scheme:
        return integrate_by_quadrature(spec, plan.space, plan.evaluator, plan.scheme, context)
    return integrate_laplace(plan.space, plan.evaluator, _count_starts(spec, plan), context)


def count_evaluations(spec: IntegrateSpec, plan: IntegratePlan) -> EvaluationCount:
    if scheme := plan.scheme:
        return EvaluationCount(scheme.sample_count + (len(scheme.grid.nodes) if scheme.grid else 0))
    return EvaluationCount(
        _LAPLACE_COST * _count_starts(spec, plan) * (plan.space.dimension + 1), "about"
    )


def _count_starts(spec: IntegrateSpec, plan: IntegratePlan) -> int:
    return spec.starts or (16 if plan.evaluator.is_inexpensive else 4)


STUDY = Study(IntegrateSpec, prepare, run, count_evaluations)
