"""Coverage of fits and posteriors when the errors are correlated and the spec does not say so."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Section, run_numeth

SEED_COUNTS = {"opt fit": 50, "bayes calibrate": 15}
# The number of rows, the lag-1 correlation, and the correlated fraction of the variance.
ERRORS = [(60, 0, 1), (60, 0.5, 1), (60, 0.8, 1), (150, 0.9, 0.4)]
TRUTH = {"a": 20, "tau": 3}


def build_spec(study, path):
    inputs = {"a": {"low": 5, "high": 40}, "tau": {"low": 1, "high": 8}}
    spec = {"study": study, "data": str(path), "model": {"expression": "a*exp(-t/tau)"}}
    if study == "opt fit":
        return spec | {"inputs": inputs, "observations": {"y": {}}, "starts": 1}
    inputs["sigma"] = {"low": 0.01, "high": 10, "scale": "log"}
    sizes = {"samples": 500, "particles": 200}
    return spec | {"inputs": inputs, "observations": {"y": {"std": "sigma"}}, **sizes}


def measure_errors(study, row_count, correlation, fraction):
    t, lags = np.linspace(0, 10, row_count), np.arange(row_count)
    covariance = fraction * correlation ** np.abs(lags[:, None] - lags)
    covariance = 0.25 * (covariance + (1 - fraction) * np.eye(row_count))
    z = TRUTH["a"] * np.exp(-t / TRUTH["tau"])
    jacobian = np.c_[z / TRUTH["a"], z * t / TRUTH["tau"] ** 2]
    exact = np.sqrt(np.diag(np.linalg.inv(jacobian.T @ np.linalg.solve(covariance, jacobian))))
    detected, covered, independently_covered, ratios = [], [], [], []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data.csv"
        for seed in range(SEED_COUNTS[study]):
            noise = np.random.default_rng(seed).standard_normal(row_count)
            y = z + np.linalg.cholesky(covariance) @ noise
            np.savetxt(path, np.c_[t, y], delimiter=",", header="t,y", comments="")
            result = run_numeth(build_spec(study, path) | {"seed": seed})
            detected.append("autocorrelation" in result)
            shifts, (rss,) = np.linalg.lstsq(jacobian, y - z)[:2]
            variances = np.diag(np.linalg.inv(jacobian.T @ jacobian)) * rss / (row_count - 2)
            independently_covered.extend(np.abs(shifts) < 2 * np.sqrt(variances))
            for (name, value), std in zip(TRUTH.items(), exact, strict=True):
                low, high = (result["parameters"][name][key] for key in ("low", "high"))
                covered.append(low <= value <= high)
                ratios.append((high - low) / (2 * 1.96 * std))
    fractions = (f"{np.mean(each):.0%}" for each in (detected, covered, independently_covered))
    return [*fractions, f"{np.median(ratios):.2f}"]


def run():
    counts = " and ".join(map(str, SEED_COUNTS.values()))
    return [
        Section(
            "Unstated correlation of errors",
            f"a exp(-t/tau) with AR(1) errors of unknown size, and no `discrepancy`, on {counts} "
            "data sets. Coverage is that of both parameters by the 95% intervals, beside that of "
            "ordinary least squares. The width is the median ratio to the interval for the true "
            "covariance.",
            [
                "Study",
                "Rows",
                "Lag-1 correlation",
                "Correlated share",
                "Detected",
                "Coverage",
                "If independent",
                "Width",
            ],
            [
                [study, *map(str, errors), *measure_errors(study, *errors)]
                for study in SEED_COUNTS
                for errors in ERRORS
            ],
        )
    ]
