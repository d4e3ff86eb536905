"""Initial nodal values that keep the heat content of jumps and of features narrower than a cell."""

from dataclasses import replace

import numpy as np

from numeth_cli.algorithms.fem.core.assembly import BoundTerm
from numeth_cli.algorithms.fem.core.coefficients import evaluate_at_points
from numeth_cli.algorithms.fem.core.features import extract_features
from numeth_cli.algorithms.fem.core.subcells import SubcellBlock
from numeth_cli.algorithms.fem.heat.system import DiscreteSystem
from numeth_cli.arrays import Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Call, Formula, Number

_KEY = ("time", "initial")
# Local means of the interpolation error, relative to the range of u, that are accepted.
_MAX_DEFECT = 0.25  # accepts a smooth mode on a coarse mesh, but not a jump at a node
_MAX_SUBCELL_DEFECT = 1e-3  # if a cell contains a jump or a narrow peak
_NARROW_WIDTH = 1 / 8  # of the subcells that such a peak needs, relative to their cell
_MAX_HEAT_ERROR = 0.1  # of the interpolant, relative to the heat between u₀ and its extremum
_MAX_NONLINEAR_DEFECT = 0.5  # of the heat content, if the capacity depends on u


def compute_initial_values(system: DiscreteSystem, initial: Formula) -> Vector:
    """Return the interpolant of `initial` or, if that is inaccurate, its lumped L² projection.

    The projection has the coefficients ∫ c u₀ Bᵢ / ∫ c Bᵢ in the Bernstein basis B, for the
    capacity c. As B ≥ 0 and Σ Bᵢ = 1, it conserves ∫ c u₀ and stays within the range of u₀.
    """
    space, values = system.space, system.get_variables(0.0)
    u = evaluate_at_points(initial, space.nodes, values, _KEY).copy()
    if not (features := extract_features([initial])):
        return u
    # The quadrature tolerance is relative, so a uniform offset would hide a small feature.
    offset = float(np.median(u))
    excess = Call("-", (initial.tree, Number(offset)))
    mass_terms = [term for term in system.problem.terms if term.role == "mass"]
    max_fraction = 1 if any(f.steps for f in features) else _NARROW_WIDTH**space.mesh.dim
    load, max_defect = np.zeros(u.size), _MAX_DEFECT
    for term in mass_terms:
        density = Formula.from_tree(Call("*", (term.entries[None].tree, excess)))
        load_term = replace(term, role="load", entries={None: density}, key=_KEY, bounds=())
        bound_term = BoundTerm.from_term(load_term, space)
        bound_term.assemble_into(load, space, values, u)
        for block in bound_term.resolve_blocks(space, values):
            if isinstance(block, SubcellBlock) and block.subcells.fractions.min() < max_fraction:
                max_defect = _MAX_SUBCELL_DEFECT
    mass = system.get_cached_matrix("M", system.assemble_mass(0.0, u))
    bernstein = space.build_vertex_blend(vertex_weight=0.25, edge_weight=0.5)
    capacities = bernstein @ (mass @ np.ones(u.size))
    moments, defects = bernstein @ load, bernstein @ (load - mass @ (u - offset))
    projection = offset + bernstein.T @ (moments / capacities)
    heat = min(abs(moments.sum() - (x - offset) * capacities.sum()) for x in (u.min(), u.max()))
    is_accurate = np.abs(defects / capacities).max() <= max_defect * np.ptp([u, projection])
    if is_accurate and abs(defects.sum()) <= _MAX_HEAT_ERROR * heat:
        return u
    is_enthalpy_nonlinear = any("u" in term.names for term in mass_terms)
    if is_enthalpy_nonlinear and np.abs(defects).sum() > _MAX_NONLINEAR_DEFECT * heat:
        raise SpecError(
            "it has a feature narrower than the cells of the mesh, whose heat content cannot be "
            "kept with a `capacity` that depends on u. Refine `mesh` there.",
            _KEY,
        )
    return projection
