import numpy as np
import pytest

UNIT = {"low": 0, "high": 1}
INPUTS = dict.fromkeys("abc", UNIT)


def assert_covers(estimate, expected):
    assert estimate["low"] <= expected <= estimate["high"], estimate


@pytest.fixture
def fit_plane(run_spec):
    """Fit a plane to 60 runs, and return a `model` block that uses it."""

    def fit_plane(formula, inputs=INPUTS):
        spec = {"study": "rsm fit", "seed": 1, "inputs": inputs, "degree": 1}
        spec |= {"model": {"expression": {"y": formula}}, "design": {"method": "sobol", "runs": 60}}
        return {"surrogate": str(run_spec(spec).directory)}

    return fit_plane


@pytest.fixture
def table_inputs(write):
    """Return inputs with `a` from 40 rows of variance 1, and those rows."""
    rows = np.linspace(-1, 1, 40)
    rows /= rows.std()
    write("rows.csv", "\n".join(["a", *map(str, rows)]))
    normal = {"dist": "normal", "mean": 0, "std": 1}
    return {"a": {"dist": "empirical", "data": "rows.csv"}, "b": normal}, rows


def build_spec(model, inputs=INPUTS, **keys):
    return {"study": "mc sensitivity", "seed": 1, "inputs": inputs, "model": model, **keys}


@pytest.mark.parametrize("method", ["sobol", "pce", "given_data", "morris"])
def test_an_effect_hidden_in_the_surrogates_error_is_not_fixable(run_spec, fit_plane, method):
    # The plane misses the term in c, which has the variance 0.02.
    model = fit_plane("a + b + 0.2 * cos(4 * pi * c)")
    outcome = run_spec(build_spec(model, method=method, samples=256))
    assert not outcome["can_be_fixed"]
    if method == "morris":
        assert outcome["outputs.y.mu_star.c.high"] > 0.3
    else:
        assert_covers(outcome["outputs.y.first.c"], 0.02 / (0.02 + 1 / 6))
        assert outcome["outputs.y.first.a.error_sources.surrogate"] > 0.005


def test_a_gradient_includes_the_surrogates_error(run_spec, fit_plane):
    outcome = run_spec(build_spec(fit_plane("exp(a) + b * c"), method="local"))
    assert_covers(outcome["outputs.y.gradient.a"], np.exp(0.5))
    assert "mostly due to the surrogate" in " ".join(outcome.page.headline)


def test_only_what_the_runs_covered_can_be_fixed(run_spec, fit_plane):
    model = fit_plane("a + b + max(c - 1, 0)")
    assert run_spec(build_spec(model, samples=256))["can_be_fixed"] == ["c"]
    wider = INPUTS | {"c": {"low": 0, "high": 3}}
    assert run_spec(build_spec(model, wider, samples=256))["can_be_fixed"] == []
    model = fit_plane("a + b + c * k", INPUTS | {"k": 0}) | {"unused": ["k"]}
    outcome = run_spec(build_spec(model, INPUTS | {"k": UNIT}, samples=256))
    assert (outcome["can_be_fixed"], outcome["outputs.y.total.k.high"]) == ([], 1)


@pytest.mark.parametrize("method", ["sobol", "pce", "given_data"])
def test_an_index_includes_the_error_of_a_table(run_spec, table_inputs, method):
    inputs, rows = table_inputs
    outcome = run_spec(build_spec({"expression": {"y": "a + b"}}, inputs, method=method))
    # S = v / (v + 1) has the slope 1/4 at the table's variance v = 1.
    expected = np.std(rows**2) / np.sqrt(39) / 4
    assert outcome["outputs.y.first.a.error_sources.data"] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(
    "keys", [{}, {"method": "gauss"}, {"method": "gauss", "max_evaluations": 360}]
)
def test_an_integral_includes_the_error_of_a_table(run_spec, table_inputs, keys):
    spec = build_spec({"expression": {"y": "a + b / 10"}}, table_inputs[0], **keys)
    outcome = run_spec(spec | {"study": "mc integrate"})
    assert outcome["outputs.y.mean.error_sources.data"] == pytest.approx(39**-0.5, rel=0.06)
    assert outcome["outputs.y.std.error_sources.data"] == pytest.approx(0.072, rel=0.15)


@pytest.mark.parametrize("keys", [{}, {"method": "gauss", "points": 2, "max_evaluations": 9}])
def test_an_integral_includes_the_surrogates_error(run_spec, fit_plane, keys):
    spec = build_spec(fit_plane("exp(3 * a) + b + c"), **keys)
    outcome = run_spec(spec | {"study": "mc integrate"})
    assert_covers(outcome["outputs.y.mean"], np.expm1(3) / 3 + 1)
    assert outcome["outputs.y.mean.error_sources.surrogate"] > 0.05
