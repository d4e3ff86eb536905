"""`surrogate fit` and `surrogate active` as whole processes, up to 5,000 rows."""

from pathlib import Path

from benchmarks.harness import Section, measure_numeth

CONFIGS = Path(__file__).parents[1] / "configs"
BOREHOLE = """
study: surrogate fit
seed: 1
inputs:
  rw: {low: 0.05, high: 0.15}
  r: {low: 100, high: 50000}
  tu: {low: 63070, high: 115600}
  hu: {low: 990, high: 1110}
  tl: {low: 63.1, high: 116}
  hl: {low: 700, high: 820}
  length: {low: 1120, high: 1680}
  kw: {low: 9855, high: 12045}
model:
  expression:
    flow: 2*pi*(hu - hl) / (log(r/rw)*(1/tu + 1/tl) + 2*length/(rw^2*kw))
design: {method: sobol, runs: 200}
test: {samples: 1000}
"""
FITS = [("gaussian_process", n) for n in (200, 1000, 5000)] + [("pce", n) for n in (200, 5000)]


def build_row(label, timing):
    test = timing.output["test"]
    size = [timing.output["evaluations"], timing.seconds, round(timing.megabytes)]
    return [label, *size, test["rmse"], f"{test['coverage']:.0%}"]


def measure_fit(method, runs):
    options = "--set", f"method={method}", "--set", f"design.runs={runs}"
    return build_row(f"Borehole, `{method}`", measure_numeth(BOREHOLE, *options, report=True))


def run():
    rows = [measure_fit(method, runs) for method, runs in FITS]
    for name, label in (("active", "with its baseline"), ("active-multi-fidelity", "two models")):
        timing = measure_numeth(CONFIGS / f"surrogate-{name}.yaml", report=True)
        rows.append(build_row(f"Branin program, active, {label}", timing))
    method = "The whole command, with its report. The error and the coverage are on test points."
    columns = ["Study", "Runs", "Seconds", "MB", "RMSE", "Coverage"]
    return [Section("Surrogates: whole studies", method, columns, rows)]
