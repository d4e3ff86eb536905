"""The double exponential in emcee: python calibration_emcee.py DATA MOVES WALKERS STEPS.

It gets every advantage: a vectorised likelihood, log parameters, and a start beside the truth.
"""

import json
import sys
import time

import emcee
import numpy as np

MOVES = {
    "stretch": lambda: emcee.moves.StretchMove(),
    "differential": lambda: emcee.moves.DEMove(),
    "kernel": lambda: emcee.moves.KDEMove(),
}
# log a1, log a2, log k1, log k2, c, log sigma: independent normals of standard deviation 1.
PRIOR_MEAN = np.array([0.5, 0.5, 0.5, -1.0, 0.0, -2.3])
TRUTH = np.array([*np.log([3, 1.5, 2, 0.3]), 0.5, np.log(0.05)])

t, y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
moves, walkers, steps = sys.argv[2], int(sys.argv[3]), int(sys.argv[4])


def compute_log_posterior(p):
    a1, a2, k1, k2 = np.exp(p[:, :4].T[..., None])
    residuals = y - a1 * np.exp(-k1 * t) - a2 * np.exp(-k2 * t) - p[:, 4:5]
    squares = np.einsum("nr,nr->n", residuals, residuals) * np.exp(-2 * p[:, 5])
    return -squares / 2 - t.size * p[:, 5] - ((p - PRIOR_MEAN) ** 2).sum(axis=1) / 2


start = TRUTH + 0.01 * np.random.default_rng(1).standard_normal((walkers, 6))
sampler = emcee.EnsembleSampler(
    walkers, 6, compute_log_posterior, moves=MOVES[moves](), vectorize=True
)
start_time = time.perf_counter()
sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(1).get_state()), steps)
seconds = time.perf_counter() - start_time
chain = sampler.get_chain(discard=steps // 10)
max_autocorrelation_time = emcee.autocorr.integrated_time(chain, tol=0).max()
result = {
    "seconds": seconds,
    "calls": walkers * steps,
    "effective": len(chain) * walkers / max_autocorrelation_time,
    "k1": np.exp(chain[..., 2]).mean(),
}
print(json.dumps(result))
