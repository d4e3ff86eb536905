"""The tutorial's answers without numeth's solver or statistics: scikit-fem, and brute force.

The arguments are pairs of a coating thickness and a mesh for it. The solves feed a quartic in the
logarithms of the inputs, which is then sampled a million times.
"""

import json
import sys
from pathlib import Path

import meshio
import numpy as np
import skfem
from scipy.optimize import brentq
from scipy.stats import qmc
from skfem.models import laplace
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

READINGS = Path(__file__).parents[2] / "configs/blade/synthetic-thermocouples.csv"
*PROBES, MEASURED = np.loadtxt(READINGS, delimiter=",", skiprows=1).T
SAMPLES = 1_000_000
rng = np.random.default_rng(0)


def build_solver(file):
    """(u - T_cool)/(T_gas - T_cool) at the metal's hottest node and at the probes."""
    stored = meshio.read(file)
    used, cells = np.unique(stored.cells[0].data[:, :3], return_inverse=True)
    straight = skfem.MeshTri(stored.points[used, :2].T.copy(), cells.reshape(-1, 3).T.copy())
    mesh = skfem.MeshTri2(stored.points[:, :2].T.copy(), stored.cells[0].data.T.copy())
    material = stored.cell_data["material"][0]
    coated = material == material[mesh.p[0, mesh.t].min(axis=0).argmin()]
    element, outer = skfem.ElementTriP2(), mesh.boundary_facets()
    coating, metal = (
        skfem.Basis(mesh, element, elements=np.flatnonzero(c)) for c in (coated, ~coated)
    )
    is_gas = coated[mesh.f2t[0, outer]]
    gas, coolant = (skfem.FacetBasis(mesh, element, facets=outer[f]) for f in (is_gas, ~is_gas))

    def compute_leading_edge_factor(w):
        return 1 + np.exp(-(w.x[0] ** 2 + (w.x[1] - 0.003) ** 2) / 0.005**2)

    terms = [laplace.assemble(coating), laplace.assemble(metal)]
    terms.append(
        skfem.BilinearForm(lambda u, v, w: compute_leading_edge_factor(w) * u * v).assemble(gas)
    )
    terms.append(skfem.BilinearForm(lambda u, v, w: u * v).assemble(coolant))
    load = skfem.LinearForm(lambda v, w: compute_leading_edge_factor(w) * v).assemble(gas)
    basis, owners = skfem.Basis(mesh, element), straight.element_finder()(*PROBES)
    local = basis.mapping.invF(np.array(PROBES)[:, :, None], tind=owners)[:, :, 0]
    weights = np.array([element.lbasis(local, i)[0] for i in range(basis.Nbfun)])

    def solve(*factors):  # k_coat, k_metal, h_gas, h_cool
        matrix = sum(factor * term for factor, term in zip(factors, terms, strict=True))
        u = skfem.solve(matrix, factors[2] * load)
        return [
            u[metal.element_dofs].max(),
            *(weights * u[basis.element_dofs[:, owners]]).sum(axis=0),
        ]

    return solve


def sample_lognormal(mean, std):
    log_variance = np.log1p((std / mean) ** 2)
    return rng.lognormal(np.log(mean) - log_variance / 2, np.sqrt(log_variance), SAMPLES)


def sample_service_conditions():
    t, k_metal, t_gas, t_cool = rng.normal(
        [3e-4, 22, 1650, 750], [2.4e-5, 0.5, 15, 4], (SAMPLES, 4)
    ).T
    k_coat, h_gas, h_cool = (
        sample_lognormal(1, 0.15),
        sample_lognormal(3000, 300),
        sample_lognormal(3500, 350),
    )
    return np.column_stack([t, k_coat, k_metal, h_gas, h_cool, t_gas, t_cool])


points, values = [], []
sequence = qmc.Sobol(4, seed=1)
for thickness, file in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    solve = build_solver(file)
    for row in qmc.scale(sequence.random(64), [0.5, 19.5, 1900, 2200], [1.9, 24.5, 4700, 5500]):
        points.append([float(thickness), *row])
        values.append(solve(*row))
quartic = make_pipeline(StandardScaler(), PolynomialFeatures(4), LinearRegression())
quartic.fit(np.log(points), values)


def predict_temperatures(x):
    theta = np.vstack(
        [quartic.predict(np.log(part[:, :5])) for part in np.array_split(x, len(x) // 20_000 + 1)]
    )
    return x[:, 6:] + theta * (x[:, 5:6] - x[:, 6:])


a, b = sample_service_conditions(), sample_service_conditions()
peak = predict_temperatures(a)[:, 0]
total = (
    np.mean((peak - predict_temperatures(np.where(np.arange(7) == 1, b, a))[:, 0]) ** 2)
    / 2
    / peak.var()
)
rig = np.where(np.isin(np.arange(7), [1, 3, 4]), a, [3e-4, 0, 22, 0, 0, 1650, 750])
weights = np.exp(-0.5 * (((predict_temperatures(rig)[:, 1:] - MEASURED) / 2) ** 2).sum(axis=1))
b[:, [1, 3, 4]] = a[rng.choice(SAMPLES, SAMPLES, p=weights / weights.sum())][:, [1, 3, 4]]


def compute_quantile_excess(nominal):
    return (
        np.quantile(predict_temperatures(b * [nominal / 3e-4, 1, 1, 1, 1, 1, 1])[:, 0], 0.99) - 1350
    )


answers = {
    "peak": predict_temperatures(np.array([[3e-4, 1, 22, 3000, 3500, 1650, 750]]))[0, 0],
    "total": total,
    "probability": np.mean(peak > 1350),
    "k_coat": np.average(a[:, 1], weights=weights),
    "nominal": brentq(compute_quantile_excess, 2.5e-4, 3.5e-4, xtol=1e-7),
}
print(json.dumps(answers))
