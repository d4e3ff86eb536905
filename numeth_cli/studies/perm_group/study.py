"""`perm group`: order, membership and orbits, and the structure of a small group."""

from dataclasses import dataclass

from numeth_cli.algorithms.permutations.algebra import Permutation, decompose_cycles, extend_degree
from numeth_cli.algorithms.permutations.enumeration import GroupTooLargeError
from numeth_cli.algorithms.permutations.groups import Group, build_group
from numeth_cli.errors import SpecError
from numeth_cli.results import Result
from numeth_cli.studies.common.permutations.spec import read_permutations
from numeth_cli.studies.perm_group.report import describe_group
from numeth_cli.studies.perm_group.spec import GroupStudySpec
from numeth_cli.studies.study import Context, Study


@dataclass(frozen=True)
class GroupPlan:
    generators: list[Permutation]
    queries: list[Permutation]


def prepare(spec: GroupStudySpec, context: Context) -> GroupPlan:
    return GroupPlan(spec.read_generators(), read_permutations(spec.contains, "contains"))


def run(spec: GroupStudySpec, plan: GroupPlan, context: Context) -> Result:
    generators = plan.generators
    try:
        group = build_group(generators)
    except GroupTooLargeError as error:
        raise SpecError(f"the group exceeds the limit: {error}", spec.source_key) from None
    memberships = [_is_group_member(group, p, generators[0].size) for p in plan.queries]
    return describe_group(spec, generators, group.order, plan.queries, memberships)


def _is_group_member(group: Group, p: Permutation, degree: int) -> bool:
    moves_outside_domain = decompose_cycles(p).points.max(initial=0) >= degree
    return not moves_outside_domain and group.contains_element(extend_degree(p[:degree], degree))


STUDY = Study(GroupStudySpec, prepare, run)
