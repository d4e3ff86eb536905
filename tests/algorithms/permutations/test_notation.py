import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numeth_cli.algorithms.permutations.algebra import extend_degree
from numeth_cli.algorithms.permutations.formatting import format_permutation, format_rows
from numeth_cli.algorithms.permutations.notation import (
    NotationError,
    parse_named_cycles,
    parse_permutation,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    "text",
    [
        "(1,2,3)",
        " ( 2 3\n1 ) ",
        "(1,2)(2,3)",
        "(1 2) * (2 3)",
        "(1,3,2)^-1 ()",
        "(1,2,3)^{4}(2)",
        "2 3 1",
        "[3, 1, 2]^-1",
        "[(1,2)(1,3)]^2",
        "[2, 3, 1]",
        "# images\n2\n3\n1\n",
        "2,3,\n1",
        "2.0 3.000e+00 1",
        "1 2 3\n2 3 1",
        "(3 2 1; 1 3 2)",
        "[[1, 2, 3],\n [2, 3, 1]]",
        "1;2\n2;3\n3;1",
        "0 0 1\n1 0 0\n0 1 0",
    ],
)
def test_every_notation_of_one_cycle(text):
    assert parse_permutation(text).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 3 3 1", "3 appears 2 times and 4 is missing"),
        ("2\n3\n3\n1", "3 appears 2 times"),
        ("1 2 0", "count from 1"),
        ("(0,1)", "count from 1"),
        ("(1,2,1)", "1 appears twice"),
        ("(1,2", "outside any complete cycle"),
        ("(123)(45)", r"write \(1,2,3\)"),
        ("(1,-2)", "'-2' is not a point"),
        ("(1," + "9" * 5000 + ")", "exceeds? the limit"),
        ("[[1, 2], [3, 4]]", "parentheses"),
        ("1 0 0\n1 0 0\n0 0 1", "column 1 of the matrix has 2 ones"),
        ("", "no points"),
    ],
)
def test_notation_errors_name_their_cause(text, message):
    with pytest.raises(NotationError, match=message):
        parse_permutation(text)


def test_cycles_of_names():
    names = ["a", "x[0]", "x[1]"]
    assert parse_named_cycles("(a, x[0])(x[0] x[1])", names).tolist() == [1, 2, 0]
    with pytest.raises(NotationError, match="'b' cannot be permuted"):
        parse_named_cycles("(a,b)", names)


@seeded
@given(st.integers(1, 120), st.integers(0, 1000))
def test_notation_round_trips(degree, seed):
    p = np.random.default_rng(seed).permutation(degree)
    assert (extend_degree(parse_permutation(format_permutation(p)), degree) == p).all()
    assert (parse_permutation(format_rows(p[None])) == p).all()


TOKENS = [*"()[],;/^-. \n#e", "1 ", "2 ", "3,", "0 ", "12 ", "(1,2)", "(a b)", "٣ ", "²"]


@seeded
@given(st.text(max_size=12) | st.lists(st.sampled_from(TOKENS), max_size=12).map("".join))
def test_any_text_gives_a_permutation_or_a_clear_error(text):
    for parse in (parse_permutation, lambda text: parse_named_cycles(text, ["a", "b"])):
        try:
            p = parse(text)
        except NotationError as error:
            assert len(str(error)) > 15
        else:
            assert p.size and (np.sort(p) == np.arange(p.size)).all()
