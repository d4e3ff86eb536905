"""`perm compose`: products, powers and inverses."""

from numeth_cli.algorithms.permutations.algebra import (
    Permutation,
    compose_permutations,
    raise_to_power,
)
from numeth_cli.errors import SpecError, require_memory
from numeth_cli.results import Result
from numeth_cli.studies.common.permutations.report import (
    MAX_JSON_MATRIX_DEGREE,
    describe_permutation,
)
from numeth_cli.studies.common.permutations.spec import read_permutations
from numeth_cli.studies.perm_compose.report import add_matrix_product
from numeth_cli.studies.perm_compose.spec import ComposeSpec
from numeth_cli.studies.study import Context, Study


def prepare(spec: ComposeSpec, context: Context) -> list[Permutation]:
    factors = read_permutations(spec.permutations, "permutations")
    degree = max(spec.degree or 0, *(p.size for p in factors))
    require_memory(8 * degree * len(factors), "these factors", "permutations")
    if spec.matrices and degree > MAX_JSON_MATRIX_DEGREE:
        message = f"matrices are shown for at most {MAX_JSON_MATRIX_DEGREE} points, not {degree}"
        raise SpecError(message, "matrices")
    return spec.extend_to_common_degree(factors)


def run(spec: ComposeSpec, factors: list[Permutation], context: Context) -> Result:
    product = compose_permutations(factors)
    power = product if spec.power == 1 else raise_to_power(product, spec.power)
    result = describe_permutation(power)
    return add_matrix_product(result, factors, product) if spec.matrices else result


STUDY = Study(ComposeSpec, prepare, run)
