"""A stored surrogate's error, in the intervals of a study that uses it as its model."""

import numpy as np
import pytest

INPUTS = {"a": {"low": 0, "high": 1}, "b": {"low": 0, "high": 1}}
DESIGN = {"design": {"method": "lhs", "runs": 20}}
# E|a - 0.3| = 0.29 and E[sin 3b] = (1 - cos 3) / 3.
FORMULA, EXACT_MEAN = "abs(a - 0.3) + sin(3*b)", 0.29 + (1 - np.cos(3)) / 3
LOW_FIDELITY = {
    "model": {"expression": {"y": f"2*({FORMULA}) + 0.1*a"}},
    "samples": 64,
}
FITS = {
    "process": {"study": "surrogate fit"} | DESIGN,
    "multi-fidelity": {"study": "surrogate fit", "low_fidelity": LOW_FIDELITY} | DESIGN,
    "grid": {"study": "surrogate fit", "design": {"method": "full_factorial", "levels": 3}},
    "expansion": {"study": "surrogate fit", "method": "pce"} | DESIGN,
    "response surface": {"study": "rsm fit"} | DESIGN,
    "saturated": {"study": "rsm fit", "degree": 1, "design": {"method": "sobol", "runs": 3}},
}


@pytest.fixture
def propagate_error(run_spec):
    def propagate_error(fit, formula=FORMULA, inputs=INPUTS):
        model = {"expression": {"y": formula}}
        fitted = run_spec(fit | {"seed": 1, "inputs": INPUTS, "model": model})
        spec = {"study": "mc run", "seed": 1, "samples": 1024, "sampler": "sobol"}
        return run_spec(spec | {"inputs": inputs, "model": {"surrogate": str(fitted.directory)}})

    return propagate_error


@pytest.mark.parametrize("kind", FITS)
def test_the_interval_covers_the_true_mean(kind, propagate_error):
    mean = propagate_error(FITS[kind])["outputs.y.mean"]
    assert mean["low"] < EXACT_MEAN < mean["high"]
    assert mean["error_sources"]["surrogate"] > 0


def test_a_response_surface_covers_an_extrapolation(propagate_error):
    inputs = INPUTS | {"b": {"low": 1.5, "high": 2}}
    mean = propagate_error(FITS["response surface"], inputs=inputs)["outputs.y.mean"]
    assert mean["low"] < 0.29 + (np.cos(4.5) - np.cos(6)) / 1.5 < mean["high"]


@pytest.mark.parametrize("kind", ["process", "expansion", "response surface"])
def test_a_constant_response_has_a_negligible_error(kind, propagate_error):
    mean = propagate_error(FITS[kind], "2 + 0*a*b")["outputs.y.mean"]
    assert (mean["low"], mean["high"]) == pytest.approx((2, 2))


def test_a_response_surface_that_interpolates_its_levels_is_not_exact(propagate_error):
    fit = {"study": "rsm fit", "design": {"method": "full_factorial", "levels": 3}}
    mean = propagate_error(fit)["outputs.y.mean"]
    assert mean["low"] < EXACT_MEAN < mean["high"]


def test_a_study_reports_the_runs_and_the_cross_validated_error(run_spec, write):
    write("runs.csv", "a,y\n0,0\n1,1\n2,1\n3,2\n")
    fit = {"study": "rsm fit", "data": "runs.csv", "factors": ["a"], "response": "y", "degree": 1}
    fitted = run_spec(fit)
    model = {"surrogate": str(fitted.directory)}
    spec = {"study": "opt minimize", "inputs": {"a": INPUTS["a"]}, "objective": "y"}
    outcome = run_spec(spec | {"model": model})
    # The residuals are ±0.1 and ±0.3, with leverages of 0.7 and 0.3; y has a variance of 0.5.
    expected = np.sqrt(((0.1 / 0.3) ** 2 + (0.3 / 0.7) ** 2) / 2 / 0.5)
    assert outcome["surrogate.training_runs"] == 4
    assert outcome["surrogate.relative_errors.y"] == pytest.approx(expected)
    assert "Surrogate in model" in [table.title for table in outcome.page.tables]
