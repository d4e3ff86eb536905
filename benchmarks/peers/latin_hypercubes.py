"""An optimised Latin hypercube: LIBRARY CRITERION RUNS FACTORS [ITERATIONS]."""

import json
import sys
import time

import numpy as np

library, criterion = sys.argv[1:3]
runs, factors, *iterations = map(int, sys.argv[3:])

if library == "openturns":
    import openturns as ot

    start = time.perf_counter()
    cube = ot.JointDistribution([ot.Uniform(0, 1)] * factors)
    centred = ot.LHSExperiment(cube, runs, True, False)
    measure = ot.SpaceFillingPhiP() if criterion == "maximin" else ot.SpaceFillingC2()
    cooling = ot.GeometricProfile(10, 0.999, *iterations) if iterations else ot.GeometricProfile()
    design = ot.SimulatedAnnealingLHS(centred, measure, cooling).generate()
else:
    from smt.sampling_methods import LHS

    start = time.perf_counter()
    design = LHS(xlimits=np.array([[0.0, 1.0]] * factors), criterion="ese", seed=1)(runs)

print(json.dumps({"seconds": time.perf_counter() - start, "design": np.array(design).tolist()}))
