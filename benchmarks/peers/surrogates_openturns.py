"""OpenTURNS's sparse chaos and Gaussian process. Usage: RUNS SEEDS PROBLEM...

Prints the errors of the mean and the quantile, and the total indices.
"""

import json
import sys
from math import comb
from pathlib import Path

import numpy as np
import openturns as ot

sys.path.insert(0, str(Path(__file__).parents[1]))
from uncertainty_problems import PROBLEMS, QUANTILE_LEVEL

MAX_TERM_COUNT = 500
SAMPLE_COUNT, INDEX_SAMPLE_COUNT = 2**16, 2**13


def build_marginal(block):
    if block["dist"] == "uniform":
        return ot.Uniform(block["low"], block["high"])
    if block["dist"] == "normal":
        return ot.Normal(block["mean"], block["std"])
    return ot.LogNormal(block["log_mean"], block["log_std"])


def draw_sobol_points(distribution, count):
    return ot.LowDiscrepancyExperiment(ot.SobolSequence(), distribution, count).generate()


def fit_chaos(x, y, distribution, points):
    """Least-angle regression with the corrected leave-one-out error, on a total-degree basis."""
    d = distribution.getDimension()
    marginals = map(distribution.getMarginal, range(d))
    basis = ot.OrthogonalProductPolynomialFactory(
        [ot.StandardDistributionPolynomialFactory(marginal) for marginal in marginals]
    )
    size = max(count for p in range(1, 11) if (count := comb(d + p, p)) <= MAX_TERM_COUNT)
    selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
    algorithm = ot.FunctionalChaosAlgorithm(
        x, y, distribution, ot.FixedStrategy(basis, size), ot.LeastSquaresStrategy(selection)
    )
    algorithm.run()
    result = algorithm.getResult()
    indices = ot.FunctionalChaosSobolIndices(result)
    totals = [indices.getSobolTotalIndex(j) for j in range(d)]
    return np.ravel(result.getMetaModel()(points)), totals


def fit_process(x, y, distribution, points):
    """An anisotropic Matérn 5/2 kernel and a constant trend, on standardised inputs."""
    d = distribution.getDimension()
    centre, scale = np.mean(x, axis=0), np.std(x, axis=0)
    fitter = ot.GaussianProcessFitter(
        (np.array(x) - centre) / scale,
        y,
        ot.MaternModel([3.0] * d, 2.5),
        ot.ConstantBasisFactory(d).build(),
    )
    fitter.setOptimizationBounds(ot.Interval([0.05] * d, [200.0] * d))
    optimizer = ot.TNC()  # The default, COBYLA, stops near its start.
    optimizer.setCheckStatus(False)  # Keep the best point of a line search that stalls.
    fitter.setOptimizationAlgorithm(optimizer)
    fitter.run()
    regression = ot.GaussianProcessRegression(fitter.getResult())
    regression.run()
    metamodel = regression.getResult().getMetaModel()

    def predict(points):
        return np.ravel(metamodel((np.array(points) - centre) / scale))

    doubled = ot.JointDistribution([distribution.getMarginal(j % d) for j in range(2 * d)])
    a, b = np.hsplit(np.array(draw_sobol_points(doubled, INDEX_SAMPLE_COUNT)), 2)
    y_a = predict(a)
    changes = [predict(np.where(np.arange(d) == j, b, a)) - y_a for j in range(d)]
    return predict(points), (np.mean(np.square(changes), axis=1) / (2 * y_a.var())).tolist()


def run_trial(problem, run_count, seed):
    ot.RandomGenerator.SetSeed(seed)
    distribution = ot.JointDistribution([*map(build_marginal, problem.inputs.values())])
    experiment = ot.LHSExperiment(distribution, run_count, True, True)
    x = ot.MonteCarloLHS(experiment, 100, ot.SpaceFillingC2()).generate()
    y = ot.Sample(problem.evaluate(np.array(x))[:, None])
    points, results = draw_sobol_points(distribution, SAMPLE_COUNT), {}
    exact = problem.evaluate(np.array(points))
    for method, fit in ("chaos", fit_chaos), ("process", fit_process):
        sample, totals = fit(x, y, distribution, points)
        # On common points the sampling error cancels, and the surrogate's own error remains.
        results[method] = {
            "mean": sample.mean() - exact.mean(),
            "quantile": np.quantile(sample, QUANTILE_LEVEL) - np.quantile(exact, QUANTILE_LEVEL),
            "total": totals,
        }
    return results


ot.Log.Show(ot.Log.NONE)
run_count, seed_count = map(int, sys.argv[1:3])
trials = {
    name: [run_trial(PROBLEMS[name], run_count, seed) for seed in range(seed_count)]
    for name in sys.argv[3:]
}
print(json.dumps(trials))
