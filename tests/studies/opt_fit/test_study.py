import runpy

import numpy as np
import pytest
import statsmodels.api as sm

from numeth_cli.errors import RunError, SpecError

X = np.linspace(1, 5, 15)
NOISE = np.random.default_rng(1).standard_normal((2, X.size))
Y = 1 + 2 * X + 0.1 * NOISE[0]


@pytest.fixture
def run_fit(run_spec, write):
    def run_fit(formulas, inputs, columns=None, observations=None, report=False, **keys):
        columns = columns or {"x": X, "y": Y}
        rows = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
        spec = {
            "study": "opt fit",
            "seed": 0,
            "data": str(write("data.csv", "\n".join([",".join(columns), *rows]))),
            "inputs": {n: v if isinstance(v, dict) else {"start": v} for n, v in inputs.items()},
            "model": {"expression": formulas},
            "observations": observations or {"y": {}},
        }
        return run_spec(spec | keys, report=report)

    return run_fit


def get_parameter_field(result, key):
    return [entry[key] for entry in result["parameters"].values()]


def test_a_line_matches_ordinary_least_squares(run_fit):
    result = run_fit("a + b*x", {"a": 0, "b": 0}, report=True)
    peer = sm.OLS(Y, sm.add_constant(X)).fit()
    assert get_parameter_field(result, "value") == pytest.approx(peer.params)
    assert get_parameter_field(result, "std_error") == pytest.approx(peer.bse)
    assert get_parameter_field(result, "low") == pytest.approx(peer.conf_int()[:, 0])
    assert result["correlation.a.b"] == pytest.approx(peer.cov_params()[0, 1] / peer.bse.prod())
    assert (result["rss"], result["dof"], result["warnings"]) == (pytest.approx(peer.ssr), 13, [])


@pytest.mark.parametrize(("factor", "is_widened"), [(0.05, False), (0.005, True)])
def test_a_stated_std_weights_the_rows_and_is_tested(run_fit, factor, is_widened):
    result = run_fit("a + b*x", {"a": 0, "b": 0}, observations={"y": {"std": f"{factor}*x"}})
    peer = sm.WLS(Y, sm.add_constant(X), (factor * X) ** -2).fit()
    errors = peer.bse if is_widened else peer.bse / peer.scale**0.5
    assert get_parameter_field(result, "std_error") == pytest.approx(errors)
    assert any("widened" in text for text in result["warnings"]) == is_widened


def test_a_multiplicative_error_is_a_fit_of_logarithms(run_fit):
    y = 3 * X**2 * np.exp(0.2 * NOISE[0])
    result = run_fit(
        "a*x^b", {"a": 1, "b": 1}, {"x": X, "y": y}, {"y": {"error": "multiplicative", "std": 0.2}}
    )
    b, log_a = np.polyfit(np.log(X), np.log(y), 1)
    assert get_parameter_field(result, "value") == pytest.approx([np.exp(log_a + 0.2**2 / 2), b])


def test_fit_is_invariant_to_units_of_one_output(run_fit):
    def fit_slope(unit):
        columns = {"x": X, "u": 2 * X + 0.01 * NOISE[0], "v": unit * (2 * X + NOISE[1])}
        return run_fit({"u": "b*x", "v": f"{unit}*b*x"}, {"b": 1}, columns, {"u": {}, "v": {}})[
            "parameters.b"
        ]

    assert fit_slope(1e6) == pytest.approx(fit_slope(1), rel=1e-5)
    assert fit_slope(1)["std_error"] == pytest.approx(0.01 / np.linalg.norm(X), rel=0.5)


def test_nist_boxbod_from_its_far_start(run_fit):
    columns = {"x": [1, 2, 3, 5, 7, 10], "y": [109, 149, 149, 191, 213, 224]}
    result = run_fit("b1*(1 - exp(-b2*x))", {"b1": 1, "b2": 1}, columns)
    assert get_parameter_field(result, "value") == pytest.approx(
        [213.80940889, 0.54723748542], rel=1e-7
    )
    assert get_parameter_field(result, "std_error") == pytest.approx(
        [12.354515176, 0.10455993237], rel=1e-6
    )


def test_a_product_is_identified_but_not_its_factors(run_fit):
    result = run_fit("a + b*c*x", {"a": 0, "b": 1, "c": 1})
    assert (result["unidentified"], result["parameters.b.std_error"]) == (["b", "c"], None)
    assert result["parameters.a.std_error"] == pytest.approx(
        sm.OLS(Y, sm.add_constant(X)).fit().bse[0]
    )
    assert "cannot identify b, c" in result["warnings"][0]


def test_a_bound_and_a_missed_trend_are_reported(run_fit):
    result = run_fit("a + b*x", {"a": 0, "b": {"low": 0, "high": 1}})
    assert (result["at_bounds"], result["parameters.a.value"]) == (
        ["b"],
        pytest.approx((Y - X).mean()),
    )
    assert "misses a trend" in result["warnings"][0]


def test_a_vector_parameter_and_exact_data(run_fit):
    result = run_fit(
        "p[0]*exp(-p[1]*x)",
        {"p": {"start": [1, 1], "size": 2}},
        {"x": X, "y": 5 * np.exp(-0.3 * X)},
    )
    assert get_parameter_field(result, "value") == pytest.approx([5, 0.3], rel=1e-12)


def test_failed_fits_raise(run_fit):
    with pytest.raises(RunError, match="away from a minimum"):
        run_fit("a*exp(b*x)", {"a": 1000, "b": 3}, max_steps=2, starts=1)
    with pytest.raises(RunError, match=r"at the start.*row 2"):
        run_fit("log(x - a)", {"a": 2})
    with pytest.raises(SpecError, match="at least 3"):
        run_fit("a + b*x", {"a": 0, "b": 0}, {"x": [1, 2], "y": [1, 2]})


@pytest.mark.parametrize(
    ("formula", "k", "y", "expected"),
    [
        ("k*x", 0, 3e-20 * X, 3e-20),
        ("k*x", 1, 3e-20 * X, 3e-20),
        ("exp(-k*x)", {"low": 0, "high": 1e6}, np.exp(-0.3 * X), 0.3),
        ("exp(-1e6*k*x)", 1, np.exp(-0.3 * X), 3e-7),
    ],
)
def test_a_start_that_is_orders_of_magnitude_off(run_fit, formula, k, y, expected):
    result = run_fit(formula, {"k": k}, {"x": X, "y": y})
    assert result["parameters.k.value"] == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("formula", "x", "start", "expected"),
    [
        ("a/(1 + ((x - b)/3e4)**2)", 2.4e9 + 3e4 * X, [1, 2.4001e9], [2, 2.40008e9]),
        ("a + b*x", 1.7e9 + 2e4 * X, [0, 0], [-1700, 1e-6]),
        ("1 - np.exp(-(x/a)**b)", 200 * X, [1, 1], [500, 2.5]),
    ],
    ids=["narrow peak", "start at zero", "plateau"],
)
def test_rounded_model_converges_from_ill_conditioned_start(
    run_fit, write, formula, x, start, expected
):
    source = f"""import numpy as np
x = np.array({x.tolist()})
@np.errstate(all="ignore")
def exact(x, a, b): return {formula}
def printed(a, b): return {{"y": np.array([float("%.6g" % y) for y in exact(x, a, b)])}}
"""
    exact = runpy.run_path(str(path := write("model.py", source)))["exact"]
    y = exact(x, *expected) + 0.002 * NOISE[0]
    inputs = dict(zip("ab", start, strict=True))
    result = run_fit({}, inputs, {"y": y}, model={"python": f"{path}:printed"})
    assert result["rss"] <= ((y - exact(x, *expected)) ** 2).sum()
    assert (
        np.abs(np.subtract(get_parameter_field(result, "value"), expected)) / 3
        < get_parameter_field(result, "std_error")
    ).all()


TIMES = np.linspace(0, 80, 200).round(4)


@pytest.mark.parametrize(
    ("formula", "start", "expected", "noise_std"),
    [
        ("sin(w*t)", {"w": 1.4}, [1.63], 0),
        ("a*sin(w*t + p)", {"a": 1, "w": 1, "p": 0}, [2.8, 5.72, -2.14], 0.1),
        ("a*sin(w*t/1e4 + p)", {"a": 4, "w": 0.3, "p": 1.5}, [2000, 30470, 1], 0.1),
        ("a*sin(6.2832*t/T)", {"a": 1, "T": 5}, [2, 13.28], 0.1),
        ("a*exp(-k*t)*cos(w*t)", {"a": 1, "k": 0.1, "w": 1}, [3, 0.04, 4.9], 0.1),
        ("a*exp(-((t - m)/s)**2)", {"a": 1, "m": 40, "s": 1}, [3, 11.3, 0.6], 0.05),
    ],
    ids=["frequency", "phase", "far start", "period", "damped", "narrow peak"],
)
def test_a_multimodal_fit_finds_the_true_mode_and_no_alias(
    run_fit, formula, start, expected, noise_std
):
    y = eval(formula, vars(np) | {"t": TIMES} | dict(zip(start, expected, strict=True)))
    y += noise_std * np.random.default_rng(0).standard_normal(TIMES.size)
    result = run_fit(formula, start, {"t": TIMES, "y": y})
    tolerance = 4 * np.array(get_parameter_field(result, "std_error")) + 1e-9
    assert (np.abs(np.subtract(get_parameter_field(result, "value"), expected)) < tolerance).all()
    assert result["residual_std.y"] < 1.2 * noise_std + 1e-9


def test_an_expensive_model_is_scanned_when_the_fit_is_poor(run_fit, write):
    source = "import numpy as np\ndef f(w): return {'y': np.sin(w*np.linspace(0, 40, 100))}"
    model = {"python": f"{write('wave.py', source)}:f"}
    result = run_fit({}, {"w": 1}, {"y": np.sin(1.63 * np.linspace(0, 40, 100))}, model=model)
    assert result["parameters.w.value"] == pytest.approx(1.63)


@pytest.mark.parametrize("is_formula", [True, False])
def test_a_breakpoint_on_a_data_point_converges(run_fit, write, is_formula):
    x = np.arange(11.0)
    y = 1 + 2 * np.maximum(x - 5, 0) - 0.5 * (x == 5)
    source = (
        "import numpy as np\ndef f(a, b, m): return {'y': a + b*np.maximum(np.arange(11) - m, 0)}"
    )
    keys = {} if is_formula else {"model": {"python": f"{write('hinge.py', source)}:f"}}
    y[6:] += 0.3 * np.linspace(1, 0, 5)
    inputs = {"a": 0.5, "b": 1, "m": 4.3}
    result = run_fit("a + b*where(x < m, 0, x - m)", inputs, {"x": x, "y": y}, **keys)
    knots = np.linspace(4, 6, 201)
    costs = [np.polyfit(np.maximum(x - m, 0), y, 1, full=True)[1][0] for m in knots]
    assert knots[np.argmin(costs)] == 5
    assert result["parameters.m.value"] == pytest.approx(5, abs=1e-3)
    assert result["rss"] == pytest.approx(min(costs), rel=1e-4)
