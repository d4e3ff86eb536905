import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula, FormulaChain, FormulaError, parse_formula
from numeth_cli.formula.operations import CURVE_FUNCTIONS, FUNCTIONS


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("8/4/2", 1),
        ("7 - 2 - 1", 4),
        ("1 + (2 > 1) + (3 > 1)", 3),
        ("where(1 < 2 < 3 and not 2 < 1, 5, 6)", 5),
        ("min(3, 1, 2) + max(3, 1, 2)", 4),
        ("cos(pi) × −1", 1),
        ("-".join(["100", *["1"] * 60]), 40),
    ],
)
def test_precedence_is_that_of_mathematics(text, value):
    assert parse_formula(text).evaluate_constant() == value


def test_any_identifier_is_a_name():
    assert parse_formula("lambda * e + Δt")({"lambda": 2.0, "e": 3.0, "Δt": 1.0}) == 7


def test_vectors_are_indexed_and_reduced_at_every_point():
    x = np.arange(1.0, 13).reshape(4, 3)
    value = parse_formula("sum((x[1:] - x[:-1]^2)^2) + prod(x) - x[-1]")({"x": x})
    assert value == pytest.approx(((x[1:] - x[:-1] ** 2) ** 2).sum(0) + x.prod(0) - x[-1])


def test_scratch_reuse_does_not_mutate_inputs_or_results():
    x = np.linspace(1, 2, 5000)
    results = FormulaChain(
        {"a": parse_formula("x + 1"), "b": parse_formula("sqrt(a * 2) / x + a")}
    )({"x": x})
    assert np.array_equal(x, np.linspace(1, 2, 5000))
    assert np.array_equal(results["a"], x + 1)
    assert results["b"] == pytest.approx(np.sqrt(2 * x + 2) / x + x + 1)


# tests/models/test_curves.py checks the derivatives of the curve functions.
@pytest.mark.parametrize(
    "name", sorted(FUNCTIONS.keys() - {"where", "field_at", "linspace", *CURVE_FUNCTIONS})
)
def test_each_derivative_matches_central_differences(name):
    arguments = ["a", "b"][: len(FUNCTIONS[name].derivatives)]
    formula = parse_formula(f"b * {name}({', '.join(arguments)})^3")
    point = {"a": np.array([1.7 if name == "acosh" else 0.7]), "b": np.array([0.4])}
    _, slopes = formula.evaluate_partials(point, ["a", "b"])
    for variable, x in point.items():
        above, below = (formula(point | {variable: x + h}) for h in (1e-6, -1e-6))
        assert slopes[variable] == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-9)


def test_the_gradient_of_rosenbrock_is_scipys():
    from scipy.optimize import rosen_der

    x = np.random.default_rng(0).normal(size=(5, 3))
    formula = parse_formula("sum(100*(x[1:] - x[:-1]^2)^2 + (1 - x[:-1])^2)")
    assert formula.evaluate_partials({"x": x}, ["x"])[1]["x"] == pytest.approx(rosen_der(x))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("9^9^9", "overflows"),
        ("__import__('os').system('x')", "no function"),
        ("2 x", r"write \* to multiply"),
        ("1,5", "decimals with a point"),
        ("ln(2)", "write log"),
        ("(" * 5000 + "1" + ")" * 5000, "nested"),
        ("-" * 5000 + "1", "nested"),
        ("sqrt(1, 2)", "takes 1 argument"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_formula_error_names_its_cause(text, message):
    with pytest.raises(FormulaError, match=message):
        parse_formula(text).evaluate_constant()


TOKENS = [*"+-*/^()[],:<>=.'x1 v", "**", "1e400", "0", "and", "not", "min(", "sum(", "where(", "pi"]


@settings(derandomize=True, max_examples=600)
@given(st.lists(st.sampled_from(TOKENS) | st.text(max_size=2), max_size=12).map("".join))
def test_any_text_gives_a_value_or_a_clear_error(text):
    try:
        formula = parse_formula(text)
        shape = formula.check_shape({"x": (), "v": (3,)}, "y")
    except (FormulaError, SpecError) as error:
        assert str(error)
    else:
        if "'" not in text and '"' not in text:
            value = formula({"x": np.ones(2), "v": np.ones((3, 2))})
            assert np.shape(value) in ((), (*shape, 2))


ARITHMETIC = st.recursive(
    st.sampled_from(["x", "2", "0.5"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from("+-*"), inner).map(" ".join)
        | inner.map("-{}".format)
        | inner.map("({})**2".format)
        | inner.map("sin({})".format)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200)
@given(ARITHMETIC)
def test_arithmetic_matches_python_and_round_trips(text):
    expected = pytest.approx(eval(text, {"x": 1.25, "sin": math.sin}), rel=1e-9, abs=1e-9)
    assert parse_formula(text)({"x": 1.25}) == expected
    assert parse_formula(Formula.from_tree(parse_formula(text).tree).text)({"x": 1.25}) == expected


def test_backticks_quote_any_name():
    formula = parse_formula("`Temp (C)` * `and` + `flow [l/s]`[1]")
    assert formula({"Temp (C)": 2, "and": 3, "flow [l/s]": [0, 4]}) == 10
    assert parse_formula(Formula.from_tree(formula.tree).text).tree == formula.tree


def test_linspace_is_a_vector_even_when_its_size_equals_the_point_count():
    formula, end = parse_formula("sum(linspace(0, end, 3)^2 * end)"), np.array([1.0, 2.0, 4.0])
    value, slopes = formula.evaluate_partials({"end": end}, ["end"])
    assert value == pytest.approx(1.25 * end**3)
    assert slopes["end"] == pytest.approx(3.75 * end**2)
    assert parse_formula("sum(2^linspace(1, 3, 3))").evaluate_constant() == 14
    with pytest.raises(FormulaError, match="integer literal"):
        parse_formula("linspace(0, 1, 2.5)")
