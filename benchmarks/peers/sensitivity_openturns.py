"""Sobol' indices of the g-function in OpenTURNS, with asymptotic intervals. Usage: D SAMPLES."""

import json
import sys

import openturns as ot

d, samples = map(int, sys.argv[1:])
names = [f"x{i}" for i in range(d)]
terms = [f"((abs(4*{x}-2)+{i / 2})/{1 + i / 2})" for i, x in enumerate(names)]
model = ot.SymbolicFunction(names, ["*".join(terms)])

ot.ResourceMap.SetAsString("SobolIndicesExperiment-SamplingMethod", "QMC")
points = ot.SobolIndicesExperiment(ot.JointDistribution([ot.Uniform(0, 1)] * d), samples).generate()
analysis = ot.SaltelliSensitivityAlgorithm(points, model(points), samples)
analysis.setUseAsymptoticDistribution(True)
analysis.getFirstOrderIndicesInterval()
analysis.getTotalOrderIndicesInterval()
first, total = analysis.getFirstOrderIndices(), analysis.getTotalOrderIndices()
print(json.dumps({"first": list(first), "total": list(total)}))
