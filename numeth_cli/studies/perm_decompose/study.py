"""`perm decompose`: the cycles, transpositions, parity, order and matrix of a permutation."""

from numeth_cli.algorithms.permutations.algebra import Permutation
from numeth_cli.results import Result
from numeth_cli.studies.common.permutations.report import describe_permutation
from numeth_cli.studies.common.permutations.spec import read_permutation
from numeth_cli.studies.perm_decompose.reader import read_permutation_file
from numeth_cli.studies.perm_decompose.spec import DecomposeSpec
from numeth_cli.studies.study import Context, Study


def prepare(spec: DecomposeSpec, context: Context) -> Permutation:
    if spec.file:
        p = read_permutation_file(spec.file)
    else:
        p = read_permutation(spec.permutation, "permutation")
    return spec.extend_to_common_degree([p])[0]


def run(spec: DecomposeSpec, p: Permutation, context: Context) -> Result:
    return describe_permutation(p)


STUDY = Study(DecomposeSpec, prepare, run)
