"""The borehole's statistics by OpenTURNS, in blocks. Usage: SAMPLES random|lhs|sobol."""

import json
import sys

import numpy as np
import openturns as ot

n, sampler = int(sys.argv[1]), sys.argv[2]
ranges = [(63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680), (9855, 12045)]
inputs = ot.JointDistribution(
    [ot.Normal(0.1, 0.0161812), ot.LogNormal(7.71, 1.0056), *(ot.Uniform(*r) for r in ranges)]
)
model = ot.SymbolicFunction(
    ["rw", "r", "Tu", "Hu", "Tl", "Hl", "L", "Kw"],
    ["2*pi_*Tu*(Hu - Hl)/(ln(r/abs(rw))*(1 + Tu/Tl) + 2*L*Tu/(rw^2*Kw))"],
)
block = min(n, 100_000)
if sampler == "sobol":
    experiment = ot.LowDiscrepancyExperiment(ot.SobolSequence(), inputs, block, False)
    experiment.setRandomize(True)
elif sampler == "lhs":
    experiment = ot.LHSExperiment(inputs, block, True, True)
else:
    experiment = ot.MonteCarloExperiment(inputs, block)
flow = np.concatenate([np.array(model(experiment.generate())).ravel() for _ in range(n // block)])
statistics = {"mean": flow.mean(), "variance": flow.var(ddof=1), "flood": (flow > 150).mean()}
print(json.dumps(statistics | {"quantiles": np.quantile(flow, [0.05, 0.5, 0.95]).tolist()}))
