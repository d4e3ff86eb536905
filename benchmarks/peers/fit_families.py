"""Rank ten families by AIC: python fit_families.py scipy|openturns|numeth FILE [FAMILY...]."""

import json
import sys
import time

import numpy as np

library, x = sys.argv[1], np.loadtxt(sys.argv[2], skiprows=1)
if library == "scipy":
    from scipy import stats

    names = [
        "norm",
        "lognorm",
        "weibull_min",
        "gamma",
        "gumbel_r",
        "expon",
        "logistic",
        "t",
        "genextreme",
        "rayleigh",
    ]
    start, aics = time.perf_counter(), {}
    for name in names:
        fixed = {"floc": 0} if name in ("lognorm", "weibull_min", "gamma", "expon") else {}
        parameters = getattr(stats, name).fit(x, **fixed)
        log_likelihood = getattr(stats, name).logpdf(x, *parameters).sum()
        aics[name] = 2 * (len(parameters) - len(fixed) - log_likelihood)
    aic = min(aics.values())
elif library == "openturns":
    import openturns as ot

    names = "Normal LogNormal WeibullMin Gamma Gumbel Exponential Logistic Student"
    names = [*names.split(), "GeneralizedExtremeValue", "Rayleigh"]
    start, factories = time.perf_counter(), [getattr(ot, f"{name}Factory")() for name in names]
    aic = ot.FittingTest.BestModelAIC(ot.Sample(x[:, None]), factories)[1] * x.size
else:
    from scipy import stats

    from numeth_cli.algorithms.fitting.family import Family
    from numeth_cli.algorithms.fitting.marginal import fit_marginal
    from numeth_cli.algorithms.fitting.sample import CensoredSample

    start, sample = time.perf_counter(), CensoredSample.from_values(x)
    aic = min(fit_marginal(Family.from_name(name, {}), sample).aic for name in sys.argv[3:])
print(json.dumps({"seconds": time.perf_counter() - start, "aic": aic}))
