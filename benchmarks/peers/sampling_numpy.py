"""The borehole's statistics by a one-shot NumPy script. Usage: SAMPLES random|lhs|sobol."""

import json
import sys
import warnings

import numpy as np

n, sampler = int(sys.argv[1]), sys.argv[2]
ranges = [(63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680), (9855, 12045)]
rng = np.random.default_rng(1)
if sampler == "random":
    rw, r = rng.normal(0.1, 0.0161812, n), rng.lognormal(7.71, 1.0056, n)
    tu, hu, tl, hl, length, kw = (rng.uniform(low, high, n) for low, high in ranges)
else:
    from scipy.special import ndtri
    from scipy.stats import qmc

    warnings.simplefilter("ignore")  # Sobol' points prefer a power of two.
    u = {"lhs": qmc.LatinHypercube, "sobol": qmc.Sobol}[sampler](8, rng=rng).random(n).T
    rw, r = 0.1 + 0.0161812 * ndtri(u[0]), np.exp(7.71 + 1.0056 * ndtri(u[1]))
    tu, hu, tl, hl, length, kw = (a + (b - a) * v for (a, b), v in zip(ranges, u[2:], strict=True))
resistance = np.log(r / abs(rw)) * (1 + tu / tl) + 2 * length * tu / (rw * rw * kw)
flow = 2 * np.pi * tu * (hu - hl) / resistance
statistics = {"mean": flow.mean(), "variance": flow.var(ddof=1), "flood": (flow > 150).mean()}
print(json.dumps(statistics | {"quantiles": np.quantile(flow, [0.05, 0.5, 0.95]).tolist()}))
