"""random_fields.py METHOD NODES LENGTH SAMPLES: an exponential field on the unit square.

Prints the seconds for one sample, and the variance at a point that it represents.
"""

import json
import sys
import time

import numpy as np


def prepare_gstools(nodes, length):
    import gstools

    field = gstools.SRF(gstools.Exponential(dim=2, len_scale=length))
    return lambda count: [field(nodes.T, seed=seed, store=False) for seed in range(count)], 1.0


def prepare_circulant(nodes, length):
    import openturns as ot
    from openturns.experimental import CirculantEmbeddingGaussianProcess

    cells = [round(len(nodes) ** 0.5) - 1] * 2
    model = ot.ExponentialModel([length] * 2, [1.0])
    process = CirculantEmbeddingGaussianProcess(model, ot.Interval(2), cells)
    process.getRealization()
    return process.getSample, 1.0


def prepare_karhunen_loeve(nodes, length):
    """The modes of a coarse mesh, interpolated to the nodes: the full mesh's matrix is 80 GB."""
    import openturns as ot

    mesh = ot.IntervalMesher([31, 31]).build(ot.Interval(2))
    algorithm = ot.KarhunenLoeveP1Algorithm(mesh, ot.ExponentialModel([length] * 2, [1.0]), 0.0)
    algorithm.setNbModes(512)
    algorithm.run()
    result = algorithm.getResult()
    lifting = ot.KarhunenLoeveLifting(result)
    interpolation = ot.P1LagrangeInterpolation(mesh, ot.Mesh(nodes), 1)
    normal = ot.Normal(lifting.getInputDimension())
    variance = sum(result.getEigenvalues())
    return lambda count: [interpolation(lifting(x)) for x in normal.getSample(count)], variance


method, path, length, count = sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4])
sample, variance = globals()[f"prepare_{method}"](
    np.loadtxt(path, delimiter=",", skiprows=1), length
)
ready = time.perf_counter()
sample(count)
print(json.dumps({"sample": (time.perf_counter() - ready) / count, "variance": variance}))
