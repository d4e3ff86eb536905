"""Trials of one library's Gaussian process: surrogate_trials.py LIBRARY SEEDS [PROBLEM...]

Prints JSON. Every library gets the same points, and one thread.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits


def build_numeth_fitter():
    from numeth_cli.algorithms.designs.factors import Factor
    from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions
    from numeth_cli.algorithms.surrogates.response_model import ResponseLearner

    def fit(x, y, x_test, problem):
        factors = tuple(Factor(f"x{j}", 0, 1) for j in range(problem.inputs))
        return ResponseLearner(factors, GpOptions()).fit(x, y).selected_model.predict(x_test)

    return fit


def build_egobox_fitter():
    os.environ["RAYON_NUM_THREADS"] = "1"
    import egobox as egx

    def fit(x, y, x_test, problem):
        options = {"corr_spec": egx.CorrelationSpec.MATERN52} if problem.rough else {}
        # This process cannot learn noise. The sparse one can, but crashes on the noisy problem.
        process = egx.Gpx.builder(seed=0, **options).fit(x, y)
        return process.predict(x_test), np.sqrt(process.predict_var(x_test))

    return fit


def build_smt_fitter():
    from smt.surrogate_models import KRG

    def fit(x, y, x_test, problem):
        process = KRG(
            corr="matern52" if problem.rough else "squar_exp",
            eval_noise=problem.noise > 0,
            hyper_opt="Cobyla",
            n_start=1,
            print_global=False,
        )
        process.set_training_values(x, y)
        process.train()
        return process.predict_values(x_test), np.sqrt(process.predict_variances(x_test))

    return fit


def build_sklearn_fitter():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

    def fit(x, y, x_test, problem):
        scales = np.ones(x.shape[1]), (1e-2, 1e3)
        shape = Matern(*scales, nu=2.5) if problem.rough else RBF(*scales)
        kernel = ConstantKernel(1, (1e-3, 1e7)) * shape
        process = GaussianProcessRegressor(
            kernel + WhiteKernel(1e-2) if problem.noise else kernel,
            normalize_y=True,
            n_restarts_optimizer=2,
            random_state=0,
        ).fit(x, y)
        mean, std = process.predict(x_test, return_std=True)
        noise = process.kernel_.k2.noise_level * y.var() if problem.noise else 0
        return mean, np.sqrt(np.maximum(std**2 - noise, 0))

    return fit


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from surrogate_problems import PROBLEMS, run_trial

    warnings.simplefilter("ignore")
    library, seeds, *names = sys.argv[1:]
    fit = {
        "numeth": build_numeth_fitter,
        "egobox": build_egobox_fitter,
        "SMT": build_smt_fitter,
        "scikit-learn": build_sklearn_fitter,
    }[library]()
    with threadpool_limits(1):
        run_trial(fit, PROBLEMS["branin"], 0)  # Imports on first use stay out of the times.
        trials = {
            name: [run_trial(fit, PROBLEMS[name], seed) for seed in range(int(seeds))]
            for name in names or PROBLEMS
        }
    print(json.dumps(trials))
