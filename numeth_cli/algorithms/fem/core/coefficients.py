"""Evaluation and range checks of coefficients at quadrature points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from numeth_cli.algorithms.fem.core.blocks import CellBlock
from numeth_cli.algorithms.fem.core.forms import TensorComponent
from numeth_cli.algorithms.fem.core.terms import AXES, CoefficientBound, SpecKey, WeakFormTerm
from numeth_cli.algorithms.fem.mesh.simplices import describe_point
from numeth_cli.arrays import Array, Matrix, Vector
from numeth_cli.errors import SpecError
from numeth_cli.formula import Formula

VariableValues = Mapping[str, Any]
U_RANGE = "range of u"  # key in VariableValues of the bounds to which coefficients clip u
_SYMMETRY_TOLERANCE = 1e-9  # of a tensor, relative to its diagonal


class CoefficientRangeError(SpecError):
    """A coefficient is out of range. A line search or time step responds with a shorter step."""


def bind_quadrature_values(
    names: frozenset[str], block: CellBlock, values: VariableValues, u: Vector | None
) -> VariableValues:
    """Return `values` plus those of x, y, z and u in `names`, at the quadrature points."""
    points = block.element.rule.points
    local = {name: block.map_coordinate(i, points) for i, name in enumerate(AXES) if name in names}
    if "u" in names:
        assert u is not None
        local["u"] = block.interpolate_field(u)
        if bounds := values.get(U_RANGE):
            local["u"] = np.clip(local["u"], *bounds)
    return {**values, **local}


def evaluate_at_points(
    formula: Formula, points: Matrix, values: VariableValues, key: SpecKey
) -> Vector:
    with np.errstate(all="ignore"):
        result = formula({**values, **dict(zip(AXES, points, strict=False))})
    result = np.broadcast_to(np.asarray(result, dtype=float), points.shape[1:])
    if not np.isfinite(result).all():
        location = describe_point(points[:, np.isfinite(result).argmin()])
        raise CoefficientRangeError(f"{formula.text} is not a finite number at {location}", key=key)
    return result


def broadcast_to_block(value: Any, block: CellBlock) -> Array:
    """Return `value` broadcastable to (point, *shape), and zero outside the cell mask."""
    array = np.asarray(value, dtype=float)
    array = array.reshape((1,) * (len(block.shape) + 1 - array.ndim) + array.shape)
    return array if block.cell_mask is None else np.where(block.cell_mask, array, 0.0)


def evaluate_coefficient(
    term: WeakFormTerm, block: CellBlock, values: VariableValues, u: Vector | None = None
) -> dict[TensorComponent, Array]:
    """Return each tensor component as (point, *block.shape), or raise CoefficientRangeError."""
    local = bind_quadrature_values(term.names, block, values, u)
    with np.errstate(all="ignore"):
        entries = {key: broadcast_to_block(f(local), block) for key, f in term.entries.items()}
        unchecked = {id(term.entries[key]): array for key, array in entries.items()}
        for bound in term.bounds:
            array = unchecked.pop(id(bound.formula), None)
            array = broadcast_to_block(bound.formula(local), block) if array is None else array
            _check_bound(array, bound, block, local)
        for key, formula in term.entries.items():
            if id(formula) in unchecked:
                finite = CoefficientBound(formula, term.key, "a finite number", -np.inf)
                _check_bound(entries[key], finite, block, local)
    if len(entries) > 1:
        _check_positive_definite(entries, term, block)
    return entries


def differentiate_coefficient(
    term: WeakFormTerm, block: CellBlock, local: VariableValues
) -> dict[TensorComponent, Array]:
    """Return ∂/∂u of each component, with non-finite values (as for √u at 0) set to zero."""
    with np.errstate(all="ignore"):
        derivatives = {
            key: broadcast_to_block(formula.evaluate_partials(local, ["u"])[1]["u"], block)
            for key, formula in term.entries.items()
            if "u" in formula.names
        }
        if bounds := local.get(U_RANGE):
            is_unclipped = (bounds[0] < local["u"]) & (local["u"] < bounds[1])
            derivatives = {key: array * is_unclipped for key, array in derivatives.items()}
    return {
        key: array if np.isfinite(array.sum()) else np.where(np.isfinite(array), array, 0.0)
        for key, array in derivatives.items()
    }


def _check_bound(
    array: Array, bound: CoefficientBound, block: CellBlock, local: VariableValues
) -> None:
    minimum, maximum = array.min(), array.max()
    if bound.low <= minimum and maximum <= bound.high and np.isfinite(minimum + maximum):
        return
    is_invalid = ~((array >= bound.low) & (array <= bound.high) & np.isfinite(array))
    if (index := _find_first_invalid(is_invalid, block)) is not None:
        value = _get_quadrature_value(array, index, block)
        location = _format_location(index, block)
        if "u" in local:
            location += f", where u = {_get_quadrature_value(local['u'], index, block):.6g}"
        message = f"it must be {bound.requirement}, but is {value:.6g} at {location}"
        raise CoefficientRangeError(message, key=bound.key)


def _check_positive_definite(
    entries: Mapping[TensorComponent, Array], term: WeakFormTerm, block: CellBlock
) -> None:
    """Check symmetry, and that Gaussian elimination has positive pivots."""
    dim = block.element.dim
    k = [[entries[i, j] for j in range(dim)] for i in range(dim)]
    is_invalid = np.zeros((1,) * k[0][0].ndim, dtype=bool)
    with np.errstate(all="ignore"):
        for p in range(dim):
            is_invalid = is_invalid | ~(k[p][p] > 0)
            for i in range(p + 1, dim):
                asymmetry = np.abs(entries[i, p] - entries[p, i])
                limit = _SYMMETRY_TOLERANCE * (entries[i, i] + entries[p, p])
                is_invalid = is_invalid | (asymmetry > limit)
                k[i] = [k[i][j] - k[i][p] * k[p][j] / k[p][p] for j in range(dim)]
    if (index := _find_first_invalid(is_invalid, block)) is not None:
        location = _format_location(index, block)
        message = f"the tensor must be symmetric and positive definite, but is not at {location}"
        raise CoefficientRangeError(message, key=term.key)


def _find_first_invalid(is_invalid: Array, block: CellBlock) -> int | None:
    mask = is_invalid if block.cell_mask is None else is_invalid & block.cell_mask
    return int(_broadcast_to_quadrature(mask, block).argmax()) if mask.any() else None


def _broadcast_to_quadrature(array: Array, block: CellBlock) -> Array:
    return np.broadcast_to(array, (block.element.rule.weights.size, *block.shape))


def _get_quadrature_value(array: Array, index: int, block: CellBlock) -> float:
    return float(_broadcast_to_quadrature(array, block).flat[index])


def _format_location(index: int, block: CellBlock) -> str:
    axes = [block.map_coordinate(i, block.element.rule.points) for i in range(block.space_dim)]
    return describe_point([_get_quadrature_value(x, index, block) for x in axes])
