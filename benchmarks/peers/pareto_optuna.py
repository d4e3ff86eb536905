"""Optuna's GPSampler on two formulas: pareto_optuna.py OBJECTIVES BOUNDS TRIALS SEED..."""

import json
import sys

import numpy as np
import optuna
import torch

objectives, bounds, trial_count, *seeds = map(json.loads, sys.argv[1:])
torch.set_num_threads(1)
optuna.logging.set_verbosity(optuna.logging.ERROR)


def evaluate_trial(trial):
    scope = vars(np) | {name: trial.suggest_float(name, *bounds[name]) for name in bounds}
    return [float(eval(formula, scope)) for formula in objectives]


designs = []
for seed in seeds:
    sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
    study = optuna.create_study(directions=["minimize"] * 2, sampler=sampler)
    study.optimize(evaluate_trial, n_trials=trial_count)
    designs.append([[trial.params[name] for name in bounds] for trial in study.trials])
print(json.dumps({"designs": designs}))
