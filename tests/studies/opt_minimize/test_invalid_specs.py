import pytest

from numeth_cli.errors import SpecError

RANGE, FREE = {"low": 0, "high": 1}, {"start": 0}
NORMAL = {"dist": "normal", "mean": 0, "std": 1}
UNCERTAIN = {"inputs": {"x": RANGE, "z": NORMAL}, "variables": ["x"], "objective": "mean(y)"}
SYMMETRIC = {"method": "bayesian", "symmetry": "(x,z)"}

INVALID_SPECS = [
    ({"method": "newton"}, "method: newton cannot handle bounds.*bfgs"),
    ({"method": "bfgs", "constraints": ["y <= 1"]}, "cannot handle constraints.*slsqp"),
    ({"method": "slsqp", "max_evaluations": 0}, "calls for a surrogate"),
    ({"method": "genetic", "inputs": {"x": FREE}}, "x lacks low or high"),
    ({"method": "slsqp", "inputs": {"x": {"levels": [1, 2]}}}, "needs continuous"),
    ({"method": "bfgs", "objective": None, "objectives": ["x", "y"]}, "takes one objective"),
    ({"objective": None}, "lacks `objective`"),
    ({"objectives": ["x", "y"]}, "objectives: does not apply"),
    ({"objective": "x > 1"}, "is a condition"),
    ({"objective": "sum(v)*v", "inputs": {"x": RANGE, "v": [1, 2]}}, "is a vector"),
    ({"maximize": "cost"}, "'cost' is not an objective"),
    ({"constraints": ["x - 1"]}, "constraints.0: must compare"),
    ({"constraints": ["x < 1 or x > 2"]}, "min or max"),
    ({"inputs": {"x": 3}}, "nothing to optimise"),
    ({"batch": 4}, "batch: does not apply.*bayesian"),
    ({"samples": 100}, "samples: does not apply.*uncertain"),
    ({"gradient": "exact"}, "only for formulas"),
    ({"gradient": "complex"}, "vectorized"),
    ({"objective": "mean(y)"}, "needs an uncertain input"),
    ({"method": "bayesian", "initial": 30, "max_evaluations": 20}, "raise max_evaluations"),
    (SYMMETRIC | {"inputs": {"x": RANGE, "z": {"low": 0, "high": 2}}}, "ranges differ"),
    (UNCERTAIN | {"variables": None}, r"variables: \[x\]"),
    (UNCERTAIN | {"variables": ["z"]}, "z is a distribution"),
    (UNCERTAIN | {"objective": "mean(y) + z"}, "z is uncertain"),
    (UNCERTAIN | {"objective": "x"}, "no objective or constraint has mean"),
    (UNCERTAIN | {"objective": "mean(y - mean(y))"}, "cannot nest"),
    (UNCERTAIN | {"objective": "quantile(y, 95)"}, "between 0 and 1"),
    (UNCERTAIN | {"objective": "prob(y)"}, "needs a condition"),
    (UNCERTAIN | {"constraints": ["prob(y > 0) <= 0"]}, "no sample can show"),
    (UNCERTAIN | {"constraints": ["prob(y > 0) <= 1e-4"], "samples": 1000}, "at least 50,000"),
]


@pytest.mark.parametrize(("change", "message"), INVALID_SPECS)
def test_an_invalid_spec_is_rejected_before_any_evaluation(run_spec, write, change, message):
    write("model.py", "def f(**inputs):\n    raise AssertionError('evaluated')\n")
    spec = {"study": "opt minimize", "inputs": {"x": RANGE}, "model": {"python": "model.py:f"}}
    with pytest.raises(SpecError, match=message):
        run_spec(spec | {"objective": "y"} | change)


def test_a_misspelt_output_gets_a_suggestion(run_spec):
    spec = {"study": "opt minimize", "inputs": {"x": RANGE}, "objective": "cots"}
    with pytest.raises(SpecError, match="did you mean 'cost'"):
        run_spec(spec | {"model": {"expression": {"cost": "x"}}})
