"""Geometric multigrid on graded tensor-product grids with discontinuous coefficients.

It combines conditional semi-coarsening, operator-dependent interpolation and Galerkin coarse
matrices, so point smoothing suffices even with thin layers.
"""

from collections.abc import Sequence
from itertools import product
from math import prod

import numpy as np
from scipy.sparse import csr_array, dia_array

from numeth_cli.algorithms.fem.mesh.grid import reshape_along_axis
from numeth_cli.algorithms.fem.mesh.simplices import Mask
from numeth_cli.algorithms.fem.solvers.krylov import compute_dot
from numeth_cli.algorithms.fem.solvers.multigrid import MAX_COARSE_SIZE, VCycle, build_scalar_cycle
from numeth_cli.arrays import Array, Indices, Vector

_MAX_ASPECT_RATIO = 1.7  # of a cell that is merged, to the shortest cell of the other axes


def build_geometric_cycle(matrix: dia_array, axes: Sequence[Vector], is_free: Mask) -> VCycle:
    """Return a V-cycle for a matrix with a 3^d-point stencil and decoupled Dirichlet nodes."""
    is_free = is_free.reshape([axis.size for axis in axes])
    axes = _scale_axes_isotropic(matrix, axes)
    levels = []
    while is_free.size > MAX_COARSE_SIZE:
        shape, coarse_nodes = is_free.shape, select_coarse_nodes(axes)
        factors: list[csr_array] = []
        for axis, coarse in enumerate(coarse_nodes):
            if coarse.size < shape[axis]:
                couplings = [
                    _restrict_to_coarse(coupling, coarse_nodes[:axis])
                    for coupling in _sum_couplings(matrix, shape, axis)
                ]
                factors.append(
                    _build_axis_prolongation(axis, axes[axis], coarse, is_free, *couplings)
                )
                is_free = is_free.take(coarse, axis)
        levels.append((matrix, factors))
        matrix = _compute_galerkin_product(matrix, factors, is_free)
        axes = [axis[coarse] for axis, coarse in zip(axes, coarse_nodes, strict=True)]
    return build_scalar_cycle(levels, matrix)


def _sum_couplings(
    matrix: dia_array, shape: tuple[int, ...], axis: int, radius: int = 1
) -> tuple[Array, Array]:
    """Return −Σⱼ aᵢⱼ over the previous and the next plane along `axis`, for a stencil `radius`."""
    n, strides = matrix.shape[0], [prod(shape[i + 1 :]) for i in range(len(shape))]
    centered: Indices = radius * sum(strides) - matrix.offsets
    planes: Indices = centered // strides[axis]
    steps: list[int] = (planes % (shape[axis] if axis else n)).tolist()
    before, after = np.zeros(n), np.zeros(n)
    for diagonal, step in zip(matrix.data, steps, strict=True):
        if abs(step - radius) == 1:
            total = before if step < radius else after
            total -= diagonal
    return before.reshape(shape), after.reshape(shape)


def _restrict_to_coarse(values: Array, coarse_nodes: Sequence[Indices]) -> Array:
    for axis, coarse in enumerate(coarse_nodes):
        if coarse.size < values.shape[axis]:
            values = values.take(coarse, axis)
    return values


def _scale_axes_isotropic(matrix: dia_array, axes: Sequence[Vector]) -> list[Vector]:
    """Scale each axis by 1/√k for its mean coefficient k, using Σ coupling·h² = ∫k."""
    shape = tuple(axis.size for axis in axes)
    means: list[float] = []
    for i, axis in enumerate(axes):
        planes = _sum_couplings(matrix, shape, i)[1].sum(axis=tuple(set(range(len(axes))) - {i}))
        widths: Vector = np.diff(axis)
        means.append(compute_dot(np.abs(planes[:-1]), widths * widths))
    largest = max(means) or 1.0
    return [
        axis / ((mean or largest) / largest) ** 0.5 for axis, mean in zip(axes, means, strict=True)
    ]


def _measure_min_spacing(x: Vector) -> float:
    """Average two cells, so that one short cell left by halving does not block coarsening."""
    if x.size <= 2:
        return float(x[-1] - x[0]) or np.inf
    spans: Vector = x[2:] - x[:-2]
    return float(spans.min()) / 2


def select_coarse_nodes(axes: Sequence[Vector]) -> list[Indices]:
    h = [_measure_min_spacing(x) for x in axes]
    return [
        _coarsen_axis(x, _MAX_ASPECT_RATIO * min(h[:i] + h[i + 1 :], default=np.inf))
        for i, x in enumerate(axes)
    ]


def _coarsen_axis(x: Vector, max_width: float) -> Indices:
    """Return the coarse nodes, removing non-adjacent ones beside cells up to `max_width`."""
    widths: Vector = np.diff(x)
    if x.size <= 2:
        return np.arange(1 if widths.sum() <= max_width else x.size)
    shorter_widths: Vector = np.minimum(widths[:-1], widths[1:])
    candidates: Indices = np.flatnonzero(shorter_widths <= max_width)
    merged_widths: Vector = widths[:-1] + widths[1:]
    ratios: Vector = merged_widths[candidates] / float(widths.min())
    octaves: Vector = np.log2(ratios)
    rank: Vector = np.round(2 * octaves)
    order: Indices = np.argsort(rank, kind="stable")
    is_coarse = [True] * x.size
    for i in candidates[order].tolist():
        is_coarse[i + 1] = not (is_coarse[i] and is_coarse[i + 2])
    return np.flatnonzero(is_coarse)


def _build_axis_prolongation(
    axis: int, x: Vector, coarse_indices: Indices, is_free: Mask, before: Array, after: Array
) -> csr_array:
    """Interpolate fine nodes along `axis`, weighting their two neighbours by the couplings."""
    shape, dim = is_free.shape, is_free.ndim
    fine_indices: Indices = np.delete(np.arange(x.size), coarse_indices)
    next_indices: Indices = np.minimum(fine_indices + 1, x.size - 1)
    gaps: Vector = x[next_indices] - x[fine_indices]
    spans: Vector = x[next_indices] - x[fine_indices - 1]
    distance_weights: Vector = gaps / spans
    distance_weights[next_indices == fine_indices] = 1
    before, after = before.take(fine_indices, axis), after.take(fine_indices, axis)
    weight: Array = np.empty(before.shape)
    weight[:] = reshape_along_axis(distance_weights, axis, dim)
    is_diffusive: Mask = (before > 0) & (after > 0)
    np.divide(before, before + after, out=weight, where=is_diffusive)

    def index_plane(index: Indices) -> tuple[slice | Indices, ...]:
        return (slice(None),) * axis + (index,)

    free = is_free.take(fine_indices, axis)
    counts = np.ones(x.size, dtype=np.int32)
    counts[fine_indices] = 2
    starts = np.zeros(is_free.size + 1, dtype=np.int32)
    row_lengths = np.broadcast_to(reshape_along_axis(counts, axis, dim), shape)
    np.cumsum(row_lengths, out=starts[1:], dtype=np.int32)
    first = starts[:-1].reshape(shape)
    coarse = np.arange(is_free.size // x.size * coarse_indices.size, dtype=np.int32)
    coarse = coarse.reshape(*shape[:axis], coarse_indices.size, *shape[axis + 1 :])
    values, columns = np.empty(starts[-1]), np.empty(starts[-1], dtype=np.int32)
    indices = first[index_plane(coarse_indices)].astype(np.intp)
    values[indices], columns[indices] = is_free.take(coarse_indices, axis), coarse
    indices = first[index_plane(fine_indices)].astype(np.intp)
    left = np.searchsorted(coarse_indices, fine_indices) - 1
    right = np.minimum(left + 1, coarse_indices.size - 1)
    for parent_weight, parent in ((weight, left), (1 - weight, right)):
        values[indices] = parent_weight * (free & is_free.take(coarse_indices[parent], axis))
        columns[indices] = coarse.take(parent, axis)
        indices += 1
    return csr_array((values, columns, starts), shape=(is_free.size, coarse.size))


def _compute_galerkin_product(
    matrix: dia_array, factors: Sequence[csr_array], is_free: Mask
) -> dia_array:
    """Return PᵀAP by probing with 3^d coloured vectors, which is faster than sparse products."""
    shape = is_free.shape
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    choices: list[tuple[int, ...]] = [(0, -1, 1) if size > 1 else (0,) for size in shape]
    stencil = list(product(*choices))
    steps: Array = np.array(stencil)
    all_offsets: Array = -steps @ strides
    offsets, indices = np.unique(all_offsets, return_inverse=True)
    data = np.zeros((offsets.size, *shape))
    restriction = [factor.T for factor in factors]
    for colour in product(*[range(min(3, size)) for size in shape]):
        probe = np.zeros(shape)
        probe[tuple(slice(start, None, 3) for start in colour)] = 1
        response = probe.ravel()
        for factor in [*reversed(factors), matrix, *restriction]:
            response = factor @ response
        for starts, diagonal_index in zip(((colour - steps) % 3).tolist(), indices, strict=True):
            nodes = tuple(slice(start, None, 3) for start in starts)
            data[diagonal_index][nodes] += response.reshape(shape)[nodes]
    diagonal = data[indices[0]]
    diagonal[~is_free] = diagonal.max() or matrix.diagonal().max()
    return dia_array((data.reshape(offsets.size, -1), offsets), shape=(is_free.size,) * 2)


def build_low_order_matrix(matrix: dia_array, shape: tuple[int, ...], is_free: Mask) -> dia_array:
    """Return a (2d + 1)-point matrix that is spectrally equivalent to that of quadratic elements.

    Each coupling along an axis ends at a cell's midpoint, where the summed couplings equal those
    of linear elements on the bisected grid up to a bounded factor.
    """
    dim, n = len(shape), matrix.shape[0]
    is_free = is_free.reshape(shape)
    data = np.zeros((2 * dim + 1, *shape))
    row_sums: Array = matrix @ np.ones(n)
    excess: Array = np.maximum(row_sums, 0).reshape(shape)
    vertices = (slice(None, None, 2),) * dim
    excess[vertices] = 0  # quadratic vertex functions have no mass, so use that of the edges
    for axis in range(dim):
        midpoints, lower, upper = (
            (slice(None),) * axis + (part,)
            for part in (slice(1, None, 2), slice(0, -1, 2), slice(2, None, 2))
        )
        edges = (*vertices[:axis], slice(1, None, 2), *vertices[axis + 1 :])
        before, after = _sum_couplings(matrix, shape, axis, radius=2)
        bands = data[1 + 2 * axis : 3 + 2 * axis]
        for side, (coupling, ends) in enumerate([(before, lower), (after, upper)]):
            weight = np.abs(coupling[midpoints])
            data[0][midpoints] += weight
            data[0][ends] += weight
            is_coupled = is_free[midpoints] & is_free[ends]
            bands[side][midpoints] = bands[1 - side][ends] = -weight * is_coupled
            excess[(*vertices[:axis], ends[-1], *vertices[axis + 1 :])] += excess[edges] / (3 * dim)
    data[0] += excess
    offsets = [0] + [sign * prod(shape[i + 1 :]) for i in range(dim) for sign in (1, -1)]
    return dia_array((data.reshape(-1, n), offsets), shape=(n, n))
