import re
from math import log, pi, sqrt

import numpy as np
import pytest
import yaml

from numeth_cli.errors import SpecError
from numeth_cli.spec.base import Block
from numeth_cli.spec.files import InputFileRegistry
from numeth_cli.spec.input_space import build_input_space
from numeth_cli.spec.inputs import CorrelationSpec, Inputs, is_integer_valued
from numeth_cli.spec.loader import load_document


class Spec(Block):
    inputs: Inputs
    correlation: CorrelationSpec | None = None


@pytest.fixture
def load_space(tmp_path, write):
    def load_space(inputs, correlation="null", **options):
        path = write("spec.yaml", f"inputs: {{{inputs}}}\ncorrelation: {correlation}")
        spec = load_document(path, InputFileRegistry(tmp_path, tmp_path / "runs")).validate_spec(
            Spec
        )
        return build_input_space(spec.inputs, spec.correlation, **options)

    return load_space


def sample_batch(space, n=100_000):
    return space.to_batch(space.sample(np.random.default_rng(0), n))


@pytest.mark.parametrize(
    ("form", "mean", "std"),
    [
        ("{low: 1, high: 4}", 2.5, sqrt(0.75)),
        ("{low: 1, high: exp(1), scale: log}", np.e - 1, sqrt((np.e**2 - 1) / 2 - (np.e - 1) ** 2)),
        ("{low: 1, high: 6, integer: true}", 3.5, sqrt(35 / 12)),
        ("{levels: [0, pi]}", pi / 2, pi / 2),
        ("{dist: normal, mean: 0, std: 1, low: 0}", sqrt(2 / pi), sqrt(1 - 2 / pi)),
        ("{dist: weibull, mean: 3, std: 1}", 3, 1),
        ("{dist: weibull, shape: 2, scale: 2}", sqrt(pi), sqrt(4 - pi)),
        ("{dist: gamma, shape: 4, scale: 3}", 12, 6),
        ("{dist: gumbel, location: 0, scale: 1}", np.euler_gamma, pi / sqrt(6)),
        ("{dist: exponential, rate: 4}", 0.25, 0.25),
        ("{dist: exponential, mean: 5, std: 2}", 5, 2),
        ("{dist: beta, mean: 12, std: 1, low: 10, high: 20}", 12, 1),
        ("{dist: beta, alpha: 3, beta: 2}", 0.6, 0.2),
        ("{dist: max_entropy, mean: 1e6, std: 1, low: 0}", 1e6, 1),
        ("{dist: max_entropy, mean: 500.1, std: 1e-4, low: 0, high: 1000}", 500.1, 1e-4),
        ("{dist: discrete, values: [0, 3], probabilities: [2/3, 1/3]}", 1, sqrt(2)),
        ("{dist: custom, pdf: exp(-x/k), low: 0}", 2, 2),
        ("{dist: max_entropy, mean: 1, std: 0.5, low: 0}", 1, 0.5),
        ("{dist: t, df: 10, loc: k}", 2, sqrt(1.25)),
        ("{dist: randint, low: 0, high: 2}", 0.5, 0.5),
        ("{dist: laplace, low: 0}", 1, 1),
    ],
)
def test_each_form_has_its_known_moments_and_draws_them(load_space, form, mean, std):
    space = load_space(f"x: {form}, k: 2")
    moments, x = space.compute_moments()["x"], sample_batch(space)["x"]
    assert (moments["mean"], moments["std"]) == pytest.approx((mean, std), rel=1e-7)
    assert (x.mean(), x.std()) == pytest.approx((mean, std), abs=0.02 * std)


def test_batches_hold_constants_vectors_and_labels(load_space):
    space = load_space(
        "c: 2*sum(v), v: [1, 2], x: {low: 0, high: 1, size: 3}, m: {levels: [b, 1-2]}"
    )
    x = space.from_unit(np.array([[0.1, 0.2, 0.3, 0.9]]))
    batch = {name: value.tolist() for name, value in space.to_batch(x).items()}
    assert batch == {"c": [6], "v": [[1], [2]], "x": [[0.1], [0.2], [0.3]], "m": ["1-2"]}
    assert space.names == ["x[0]", "x[1]", "x[2]", "m"]
    assert space.compute_moments()["m"] == {
        "mean": None,
        "std": None,
        "entropy": pytest.approx(log(2)),
    }


def test_parameters_may_name_design_variables_that_are_given_values(load_space):
    inputs = "nominal: {low: 1, start: 2}, t: {dist: normal, mean: nominal, std: 0.05*nominal}"
    space = load_space(inputs, values={"nominal": 4.0})
    assert space.constants == {"nominal": 4}
    assert (space.marginals[0].mean, space.marginals[0].std) == (4, 0.2)


def test_variables_to_optimise_keep_their_starts(load_space):
    space = load_space("x: {start: [1, 2], size: 2}, m: {levels: [a, b], start: b}", unbounded=True)
    assert [c.start for c in space.coordinates] == [1, 2, 1]


def test_columns_of_one_file_are_drawn_as_rows(load_space, write):
    write("data.csv", "a;B;kind\n1,5;15;u\n3,5;35;v\n2,5;25;u\n")
    table = "{dist: empirical, data: data.csv}"
    batch = sample_batch(load_space(f"a: {table}, b: {table}, kind: {table}"))
    assert np.array_equal(batch["b"], 10 * batch["a"])
    assert np.array_equal(batch["kind"] == "v", batch["a"] == 3.5)
    assert batch["a"].mean() == pytest.approx(2.5, abs=0.01)


def test_a_posterior_is_drawn_jointly_with_its_vectors(load_space, write):
    write("calibration/posterior.csv", "k,w[0],w[1]\n1,2,3\n10,20,30\n")
    batch = sample_batch(load_space("k: {from: calibration}, w: {from: calibration}"), 100)
    assert np.array_equal(batch["w"], np.outer([2, 3], batch["k"]))
    assert set(batch["k"]) == {1, 10}


def test_each_kind_of_correlation_is_the_one_drawn(load_space):
    inputs = "x: {dist: gamma, shape: 2, scale: 1, size: 3}, a: {dist: gumbel, mean: 0, std: 1}"
    batch = sample_batch(
        load_space(inputs, "{pearson: [[x, x, 0.5]], spearman: [[a, 'x[0]', -0.3]]}")
    )
    assert np.corrcoef(batch["x"])[np.triu_indices(3, 1)] == pytest.approx(0.5, abs=0.01)
    ranks = np.argsort(np.argsort([batch["a"], batch["x"][0]]))
    assert np.corrcoef(ranks)[0, 1] == pytest.approx(-0.3, abs=0.01)


def test_recorded_spec_round_trips():
    inputs = yaml.safe_load("{k: 2*c, c: [1.0], x: {dist: t, df: k}, m: {low: 1, high: k}}")
    assert Spec(inputs=inputs).model_dump(exclude_none=True, warnings="error")["inputs"] == inputs


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("{dist: nromal, mean: 0}", "did you mean 'normal'"),
        ("{dist: normal, mean: 0}", "lacks std"),
        ("{dist: normal, mean: 0, std: 1, mode: 2}", "x.mode: does not apply"),
        ("{mean: 0, std: 1}", "needs `dist`"),
        ("{dist: normal, mean: 0, std: -1}", "std must be above zero"),
        ("{dist: max_entropy, mean: u, std: 1}", "u varies"),
        ("{dist: t, dof: 3}", "takes df, loc, scale"),
        ("{low: 2, high: 1}", "must be below high"),
        ("{low: 0, high: 1, scale: log}", "log scale"),
        ("{low: 0.5, high: 3, integer: true}", "integer bounds"),
        ("{low: 0, high: 1, start: 2}", "start = 2 is outside"),
        ("{start: 1}", "does not optimise"),
        ("{levels: [1, 1]}", "has duplicates"),
        ("{dist: discrete, values: [1, 2], probabilities: [0.5, 0.4]}", "add up to 0.9"),
        ("{dist: max_entropy, mean: 1, std: 2, low: 0}", "give the other bound"),
        ("{dist: custom, pdf: exp(-x), low: 0, sampling: rejection}", "needs low and high"),
        ("{low: 0, high: 1, size: 1e9}", "at most 100,000"),
        ("2*x", "circular definition"),
        ("steel", "{levels: [steel]}"),
    ],
)
def test_an_invalid_input_is_rejected_with_its_cause(load_space, form, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        load_space(f"u: {{low: 0, high: 1}}, x: {form}")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("[[a, b, 0.9], [b, c, 0.9]]", "not positive definite"),
        ("[[a, b, 0.1], [b, a, 0.2]]", "twice"),
        ("[[a, k, 0.1]]", "constant"),
        ("[[a, z, 0.1]]", "not an input"),
        ("[[a, b, 1]]", "strictly between"),
        ("[a, b, 0.5]", "as in"),
    ],
)
def test_an_invalid_correlation_is_rejected(load_space, pairs, message):
    unit = "{low: 0, high: 1}"
    with pytest.raises(SpecError, match=message):
        load_space(f"a: {unit}, b: {unit}, c: {unit}, k: 1", f"{{pearson: {pairs}}}")


@pytest.mark.parametrize(
    ("form", "mean", "std"),
    [
        ("{dist: cauchy, low: 0}", np.nan, np.inf),
        ("{dist: t, df: 2, low: 0}", sqrt(2), np.inf),
        ("{dist: pareto, b: 1, high: 2}", 2 * log(2), sqrt(2 - 4 * log(2) ** 2)),
        ("{dist: normal, mean: 0, std: 1e200, low: 0}", 0.79788456e200, 0.60281027e200),
    ],
)
def test_a_truncated_input_has_only_the_moments_that_exist(load_space, form, mean, std):
    marginal = load_space(f"x: {form}").marginals[0]
    assert [marginal.mean, marginal.std] == pytest.approx([mean, std], nan_ok=True)


def test_integer_literals_are_integral_but_stored_as_floats(load_space):
    integer_inputs = "a: 10, b: [1, 2], c: {levels: [1, 2]}, d: {dist: poisson, mu: 2.5}, "
    integer_inputs += "f: {dist: discrete, values: [0, 3]}, g: {low: 1, high: 4, integer: true}"
    float_inputs = "h: 10.0, i: [1, 2.5], j: {low: 1, high: 4}, k: {dist: poisson, mu: 2, loc: 0.5}"
    spec = Spec.model_validate({"inputs": yaml.safe_load(f"{{{integer_inputs}, {float_inputs}}}")})
    reloaded = Spec.model_validate(spec.model_dump(exclude_none=True))
    assert [name for name, form in reloaded.inputs.items() if is_integer_valued(form)] == list(
        "abcdfg"
    )
    assert all(x.dtype == float for x in sample_batch(load_space(integer_inputs), 3).values())


def test_linspace_defines_a_constant_vector(load_space):
    space = load_space(
        "t: 'linspace(0, `t end`, 3) * w', t end: 4, w: [1, 2, 3], u: 'linspace(0, 1, 2)'"
    )
    assert (space.constants["t"].tolist(), space.constants["u"].tolist()) == ([0, 4, 12], [0, 1])


def test_empirical_input_never_takes_another_column(load_space, write):
    write("data.csv", "concentration\n1\n2\n")
    with pytest.raises(SpecError, match=r"no column 'rate'.*concentration"):
        load_space("rate: {dist: empirical, data: data.csv}")


def test_design_rejects_unused_constant_vector(run_spec):
    spec = {"study": "doe design", "design": {"method": "full_factorial"}}
    with pytest.raises(SpecError, match=r"inputs\.temp: is a constant vector"):
        run_spec(spec | {"inputs": {"temp": [60, 100], "x": {"low": 1, "high": 2}}})
    inputs = {"ends": [60, 100], "x": {"low": "ends[0]", "high": "ends[1]"}}
    assert run_spec(spec | {"inputs": inputs})["runs"] == 2


def test_names_with_spaces_and_brackets_pass_through_a_surrogate(run_spec):
    inputs = {"Temp (C)": {"low": 0, "high": 1}, "flow [l/s]": {"low": 0, "high": 1}}
    model = {"expression": {"tip [mm]": "2*`Temp (C)` - `flow [l/s]`"}}
    design = {"method": "full_factorial"}
    fit = run_spec(
        {"study": "rsm fit", "inputs": inputs, "model": model, "design": design, "degree": 1}
    )
    model = {"surrogate": str(fit.directory)}
    best = run_spec(
        {"study": "opt minimize", "inputs": inputs, "model": model, "objective": "`tip [mm]`"}
    )
    assert best["objective"] == pytest.approx(-1)


@pytest.mark.parametrize(
    ("keys", "mean"),
    [
        ("pdf: 'exp(-x^2/2) + 1e5*exp(-((x - 700.3)/1e-5)^2/2)'", 700.3 / 2),
        ("pdf: '1 + 1e7*(abs(x - 0.3137) < 5e-8)', low: 0, high: 1", (0.5 + 0.3137) / 2),
        ("pdf: 'sum(w*exp(-((x - m)/w/1e-6)^2)/w^2)', low: 0, high: 1", (0.2137 + 0.7391) / 2),
        ("pdf: 'exp(-((x - 12345.678)/1e-4)^2)'", 12345.678),
    ],
)
def test_custom_density_keeps_a_peak_narrower_than_its_grid(load_space, keys, mean):
    space = load_space(f"y: {{dist: custom, {keys}}}, w: [1, 2], m: [0.2137, 0.7391]")
    assert space.marginals[0].mean == pytest.approx(mean, rel=1e-6)


def test_quoted_name_is_one_argument_of_a_command(run_spec):
    model = {"command": "echo {`Temp (C)`}", "outputs": ["tip [mm]"]}
    inputs = {"Temp (C)": {"levels": [20, 30]}}
    spec = {"study": "doe design", "design": {"method": "full_factorial"}}
    outcome = run_spec(spec | {"inputs": inputs, "model": model}, workers=1)
    assert "Temp (C) (+10)" in str(outcome.page.headline)
