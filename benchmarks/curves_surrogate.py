"""A surrogate of a 500-point history, beside PCA with scikit-learn's Gaussian processes."""

from benchmarks.harness import Section, measure_numeth, measure_peer

SPEC = """
study: surrogate fit
seed: 1
inputs:
  a: {low: 0.8, high: 1.2}
  zeta: {low: 0.05, high: 0.15}
  omega: {low: 1.8, high: 2.2}
  phi: {low: 0, high: 0.5}
  t: linspace(0, 10, 500)
model: {expression: "a*exp(-zeta*omega*t)*cos(omega*t + phi)", axes: {y: t}}
design: {method: sobol, runs: 200}
test: {samples: 200}
"""


def run():
    own, peer = measure_numeth(SPEC), measure_peer("curves_sklearn.py")
    rows = [
        [title, timing.seconds, test["rmse"], f"{test['coverage']:.0%}"]
        for title, timing, test in (
            ("numeth", own, own.output["curves"]["y"]["test"]),
            ("scikit-learn", peer, peer.output),
        )
    ]
    method = "A damped oscillator with four inputs: 200 training and 200 test curves of 500 points."
    columns = ["Tool", "Seconds", "Test RMSE", "95% intervals cover"]
    return [Section("Surrogates of curves", method, columns, rows)]
