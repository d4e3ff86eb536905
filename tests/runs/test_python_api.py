"""Callables, DataFrames and SciPy distributions in a spec, and results as objects."""

import functools
import importlib
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import numeth_cli
from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.kinds.python.state import CallableState

UNIT = {"low": 0, "high": 1}


def build_spec(function, **keys):
    spec = {"study": "mc run", "seed": 1, "samples": 20, "inputs": {"x": UNIT}}
    return spec | {"model": {"python": function}} | keys


def test_a_closure_runs_here_and_leaves_no_pickle(run_spec):
    calls, lock = [], threading.Lock()

    def compute_square(x):
        with lock:
            calls.append(x)
        return x * x

    outcome = run_spec(build_spec(compute_square))
    samples = outcome.get_table("samples")
    assert samples["x"].tolist() == calls and np.array_equal(samples["y"], np.square(calls))
    assert "cannot be verified or resumed" in outcome["warnings"][0]
    assert {path.suffix for path in outcome.directory.iterdir()}.isdisjoint({".pickle", ".pkl"})
    with pytest.raises(SpecError, match="compute_square was a callable in memory"):
        numeth_cli.resume_run(outcome)
    with pytest.raises(SpecError, match="changed since"):  # the lock's state cannot be read
        run_spec(build_spec(compute_square), reuse=outcome)
    with pytest.raises(SpecError, match="cannot be sent to a worker"):
        run_spec(build_spec(compute_square), workers=2)


def test_reuse_accepts_only_an_unchanged_closure(run_spec):
    slopes = np.array([2.0])
    spec = build_spec(lambda x: slopes[0] * x)
    first = run_spec(spec)
    assert "Reused 20 of 20" in run_spec(spec, reuse=first).notices[0]
    slopes[0] = 3
    with pytest.raises(SpecError, match="a value that it reads changed"):
        run_spec(spec, reuse=first)


@pytest.mark.parametrize(
    "source",
    [
        "K = {}\ndef f(x): return K * x",
        "def f(x, k={}): return k * x",
        "def g(): return {}\ndef f(x): return [g() for _ in x]",
        "@functools.cache\ndef g(): return {}\ndef f(x): return g()",
        "class C:\n  @property\n  def k(self): return {}\nc = C()\nf = lambda x: c.k",
        "class C:\n  def f(self, x): return self.k\nc = C()\nc.k = {}\nf = c.f",
        "f = functools.partial(lambda x, k: k * x, k={})",
        "t = pd.DataFrame(dict(k=[{}]))\nf = lambda x: t.k[0]",
        "f = np.vectorize(lambda x: {} * x)",
        "d = stats.norm({})\nf = lambda x: d.pdf(x)",
    ],
)
def test_the_digest_follows_code_and_state(source):
    def compute_digest(value):
        scope = {"__name__": "__main__", "functools": functools, "pd": pd, "np": np, "stats": stats}
        exec(source.format(value), scope)
        return CallableState(scope["f"]).digest

    assert compute_digest(2) == compute_digest(2) != compute_digest(3)


def test_captured_generators_are_seeded_alike_in_workers_and_restored(run_spec):
    rng = np.random.default_rng(5)
    spec = build_spec(lambda x: rng.random())
    inline, parallel = (run_spec(spec, workers=n).get_table("samples")["y"] for n in (1, 2))
    assert np.array_equal(inline, parallel) and len(set(inline)) == 20
    assert rng.random() == np.random.default_rng(5).random()


def test_a_function_verifies_only_while_its_file_matches(
    run_spec, write, assert_verified, monkeypatch
):
    monkeypatch.syspath_prepend(write("api_model.py", "K = 2\ndef f(x): return K * x").parent)
    module = importlib.import_module("api_model")
    try:
        outcome = run_spec(build_spec(module.f))
        assert not outcome["warnings"]
        assert_verified(outcome.directory)
        module.K = 0
        changed = run_spec(build_spec(module.f), workers=2)
        assert changed["outputs.y.mean.value"] == 0 and "No file" in changed["warnings"][0]
    finally:
        del sys.modules["api_model"]


def test_a_failure_names_the_exception_and_how_to_continue(run_spec):
    with pytest.raises(RunError, match=r"(?s)ZeroDivisionError.*reuse="):
        run_spec(build_spec(lambda x: x / 0))


@pytest.mark.parametrize(
    "frozen",
    [
        *(stats.norm(1, 2), stats.uniform(1, 3), stats.beta(2, 5, 1, 3), stats.gamma(3, scale=2)),
        *(stats.gamma(3, 1, 2), stats.lognorm(0.5, scale=3), stats.lognorm(0.5, 1), stats.t(7, 1)),
        *(stats.poisson(3), stats.randint(2, 6), stats.rv_discrete(values=([1, 4], [0.3, 0.7]))),
        *(stats.Normal(mu=1, sigma=2), stats.Uniform(a=1, b=2), stats.Binomial(n=5, p=0.3)),
    ],
)
def test_a_scipy_distribution_keeps_its_moments(run_spec, frozen):
    inputs = {"x": frozen, "v": {"dist": frozen, "size": 2}}
    outcome = run_spec(build_spec(None, inputs=inputs, model={"expression": "x + sum(v)"}))
    std = frozen.std() if hasattr(frozen, "std") else frozen.standard_deviation()
    for moments in outcome["distributions"].values():
        assert [moments["mean"], moments["std"]] == pytest.approx([frozen.mean(), std])


@pytest.mark.parametrize(
    "other", [stats.norm, stats.norm([0, 1]), stats.multivariate_normal([0, 0]), stats.Normal() * 2]
)
def test_other_scipy_objects_are_refused(run_spec, other):
    with pytest.raises(SpecError, match=r"inputs\.x"):
        run_spec(build_spec(lambda x: x, inputs={"x": other}))


def test_a_dataframe_gives_a_surrogate_that_predicts(run_spec, assert_verified):
    x = np.linspace(0, 1, 12)
    frame = pd.DataFrame(
        {"side": ["-", "+"] * 6, "y": 1 + 2 * x + [0, 1] * 6}, pd.Index(x, name="x")
    )
    frame["y"] += 1e-4 * np.sin(40 * x)
    spec = {"study": "rsm fit", "data": frame, "factors": ["x", "side"], "response": "y"}
    outcome = run_spec(spec)
    assert_verified(outcome.directory)
    surrogate = numeth_cli.load_surrogate(outcome)
    points = {"x": [0.25, 0.5], "side": "+", "case": [7, 8]}
    columns = surrogate.predict(points)
    assert columns["y"] == pytest.approx([2.5, 3], abs=1e-3)
    stored = run_spec({"study": "surrogate predict", "surrogate": outcome, "points": points})
    assert pd.DataFrame(columns).equals(pd.DataFrame(stored.get_table("predictions")))
    with pytest.warns(UserWarning, match="outside"):
        surrogate.predict({"x": 9, "side": "-"})
    with pytest.raises(SpecError, match="differ in length"):
        surrogate.predict({"x": [0, 1], "side": ["+"]})
    with pytest.raises(SpecError, match="row 3, column 'side': the cell is empty"):
        run_spec(spec | {"data": frame.assign(side=pd.array([1, None] * 6, dtype="Int64"))})


def test_columns_of_one_dataframe_are_drawn_together(run_spec):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [1.0, 2, 3]})
    inputs = {name: {"dist": "empirical", "data": frame} for name in "ab"}
    outcome = run_spec(build_spec(None, inputs=inputs, model={"expression": "a - b"}))
    assert not outcome.get_table("samples")["y"].any()


def test_every_row_of_a_mapping_is_data(run_spec):
    data = {"part": ["#1", "#2", "total"], 2020: [1, 2, 3]}
    inputs = {"x": {"dist": "empirical", "data": data, "column": "2020"}}
    outcome = run_spec(build_spec(lambda x: x, inputs=inputs))
    assert outcome["distributions.x.mean"] == pytest.approx(2)


def test_a_waiting_run_takes_a_dataframe(run_spec):
    outcome = run_spec(build_spec(None, model={"external": True, "outputs": ["y"]}))
    pending = pd.DataFrame(numeth_cli.load_run(outcome).get_table("pending"))
    pending["y"] = 3 * pending["x"]
    outcome = numeth_cli.resume_run(outcome, results=pending[:5], report=False)
    assert outcome["pending_evaluations"] == 15
    outcome = numeth_cli.resume_run(outcome, results=pending[::-1], report=False)
    assert outcome["outputs.y.mean.value"] == pytest.approx(pending["y"].mean())
    evaluations = pd.DataFrame(outcome.get_table("evaluations"))
    spec = build_spec(lambda x: 1 / 0, max_evaluations=0, samples=1000)
    assert run_spec(spec, reuse=evaluations)["reused_evaluations"] == 20


def test_figures_are_objects_and_are_shown_inline(run_spec):
    outcome = run_spec(build_spec(lambda x: x), report=True)
    loaded, name = numeth_cli.load_run(out=outcome.directory.parent), outcome.figure_names[0]
    assert dict(loaded) == dict(outcome) and loaded.figure_names == outcome.figure_names
    assert outcome.get_figure(name).axes[0].get_xlabel() == "y"
    assert isinstance(loaded.get_figure(name), Figure)
    assert "data:image/png" in loaded._repr_html_()
    for getter in (loaded.get_figure, loaded.get_table):
        with pytest.raises(SpecError, match="there is no"):
            getter("../spec")
