"""Revisions of numerical methods, which keep a journal from mixing values of two versions."""

from numeth_cli.algorithms.fem.core.features import extract_features
from numeth_cli.algorithms.fem.core.subdivision import refine_simplices
from numeth_cli.algorithms.fem.core.terms import WeakFormTerm
from numeth_cli.errors import NumethError
from numeth_cli.models.kinds.fem.parametric import ParametricProblem

# Journals store these names. Increment a revision when its method's results change.
_TIME_STEPPING = {"numeth's time-stepping method": 2}
_SUBCELL_QUADRATURE = {"numeth's quadrature of coefficients within cells": 2}
_MESH_READERS = {"numeth's reader of Abaqus and VTU meshes": 2}
_CURVED_CELLS = {"numeth's curved cells": 1}


def collect_method_revisions(problem: ParametricProblem) -> dict[str, int]:
    """Return fingerprint parts for the revised methods that `problem` uses."""
    revisions = dict(_TIME_STEPPING) if problem.spec.time else {}
    if any(_needs_subcells(term, problem) for term in problem.case.problem.terms):
        revisions |= _SUBCELL_QUADRATURE
    if problem.spec.mesh.file and problem.spec.mesh.file.suffix.lower() in (".inp", ".vtu"):
        revisions |= _MESH_READERS
    if problem.builder.mesher.has_curved_source or problem.morpher.mesh.curvature is not None:
        revisions |= _CURVED_CELLS
    return revisions


def _needs_subcells(term: WeakFormTerm, problem: ParametricProblem) -> bool:
    """Return whether `term` may be integrated on subcells, at any parameter values."""
    if term.role == "stiffness" or not (features := extract_features(term.entries.values())):
        return False
    has_varying_cells = problem.is_geometric or problem.has_varying_subdomains or problem.spec.adapt
    if has_varying_cells or any(f.formula.names & {"t", *problem.varying} for f in features):
        return True
    try:
        space, values = problem.simulation.system.space, problem.builder.values
        return refine_simplices(term, features, space, values) is not None
    except NumethError:  # the evaluations report it
        return True
