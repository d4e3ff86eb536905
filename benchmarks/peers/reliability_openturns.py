"""OpenTURNS on one problem of reliability_problems.py, aiming at a coefficient of variation of 0.1.

Usage: PROBLEM SEEDS. Prints, for each method, a list of [calls, probability] by seed.
"""

import json
import sys
from pathlib import Path

import numpy as np
import openturns as ot

sys.path.insert(0, str(Path(__file__).parents[1]))
from reliability_problems import PUBLISHED

TARGET_COV = 0.1
problem, seeds = PUBLISHED[sys.argv[1]], int(sys.argv[2])
calls = 0


def evaluate_limit_state(sample):
    global calls
    u = np.asarray(sample)
    calls += len(u)
    return problem.g(u)[:, None]


inputs = ot.Normal(problem.dimension)
model = ot.PythonFunction(problem.dimension, 1, func_sample=evaluate_limit_state)
output = ot.CompositeRandomVector(model, ot.RandomVector(inputs))
event = ot.ThresholdEvent(output, ot.LessOrEqual(), 0.0)


def run_subset_simulation(size):
    algorithm = ot.SubsetSampling(event)
    algorithm.setBlockSize(100)
    algorithm.setMaximumOuterSampling(size // 100)
    algorithm.run()
    return algorithm.getResult()


def run_form_importance_sampling():
    solver = ot.AbdoRackwitz()
    solver.setStartingPoint([0.01] * problem.dimension)
    form = ot.FORM(solver, event)
    form.run()
    algorithm = ot.PostAnalyticalImportanceSampling(form.getResult())
    algorithm.setBlockSize(50)
    algorithm.setMaximumOuterSampling(400)
    algorithm.setMaximumCoefficientOfVariation(TARGET_COV)
    algorithm.run()
    return algorithm.getResult()


def run_trial(method, seed):
    global calls
    calls = 0
    ot.RandomGenerator.SetSeed(seed)
    try:
        probability = method().getProbabilityEstimate()
    except Exception:
        probability = None
    return [calls, probability]


ot.Log.Show(ot.Log.NONE)
# Its subset simulation has no target, so a pilot, which is not counted, sizes the levels.
size = 100 * round(40 * (run_subset_simulation(4000).getCoefficientOfVariation() / TARGET_COV) ** 2)
methods = {
    "subset": lambda: run_subset_simulation(size),
    "form_importance": run_form_importance_sampling,
}
print(json.dumps({name: [run_trial(m, s) for s in range(seeds)] for name, m in methods.items()}))
