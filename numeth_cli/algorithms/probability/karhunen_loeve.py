"""Karhunen-Loève expansions of a stationary Gaussian field with unit variance.

The field is Σ √λₖ φₖ(x) ξₖ for independent standard normal ξ. Positions have shape (axis, point).

A rough field needs far more modes than a study can take. Scaling the leading ones up to unit
variance would inflate every spatial average, so the rest are replaced by a quasi-random sample of
plane waves from the tail of the spectral density, with the variance that is missing at each point.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import product
from math import ceil, pi, sqrt

import numpy as np

from numeth_cli.algorithms.probability.distribution import require_condition
from numeth_cli.algorithms.probability.field_kernels import MaternKernel
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.arrays import Array, Indices, Matrix, Vector

MAX_MODE_COUNT = 512
MAX_DISCRETE_POINT_COUNT = 1024  # Up to which the points' own covariance matrix is decomposed.
_COSINE_COUNT = 2 * MAX_MODE_COUNT
_COMPLETION_TOLERANCE = 1e-3  # An expansion that loses less of the variance needs no waves.
_TARGET_FRACTION, _MIN_FRACTION = 0.99, 0.1
_MAX_COMPLETION_RATIO = 3  # Of the modes that need no waves to those for _TARGET_FRACTION.
# J waves give the missing fraction s of a variance within about s/√J; this is the target.
_WAVE_TOLERANCE, _MIN_WAVE_COUNT, _MAX_WAVE_COUNT = 0.005, 8, 1024
_DISCRETE_TOLERANCE = 1e-4  # The largest variance that truncation may lose at a point.
_MARGIN = 0.5  # Around the box, in half wavelengths of the fastest cosine.
_PANEL_ORDER = 12
_CHUNK_SIZE = 512  # Points.
_MAX_DOUBLE_ENTRY_COUNT = 2**25  # A larger basis is stored in single precision.
_GRID_NODE_COUNTS = {2: 2**18, 3: 2**19}
_SYMMETRY_PERTURBATION = 1e-6  # Separates the equal eigenvalues of a symmetric domain.


@dataclass(frozen=True)
class Spectrum:
    eigenvalues: Vector  # Of the retained modes, in decreasing order.
    volume: float  # Of the domain, and so the sum of all eigenvalues.

    @property
    def variance_fraction(self) -> float:
        return float(self.eigenvalues.sum() / self.volume)


def decompose_on_points(
    kernel: MaternKernel, lengths: Vector, points: Matrix, mode_count: int | None
) -> tuple[Spectrum, Matrix]:
    """Return the spectrum and the basis (point, mode) by the Nyström method, exact at `points`."""
    scaled = (points - points[:, :1]) / lengths[:, None]
    squares = (np.subtract.outer(x, x) ** 2 for x in scaled)
    covariance = kernel(np.sqrt(np.asarray(sum(squares))))
    weights = _compute_point_weights(points)
    roots = np.sqrt(weights)
    eigenvalues, vectors = _decompose_matrix(covariance * np.outer(roots, roots))
    basis = vectors * np.sqrt(eigenvalues) / roots[:, None]
    lost_variances = 1 - np.cumsum(basis**2, axis=1).min(axis=0)
    tolerance = _get_tolerance(_DISCRETE_TOLERANCE, eigenvalues[0] / weights.sum())
    count = mode_count or int(np.sum(lost_variances > tolerance)) + 1
    count = min(count, int(np.count_nonzero(eigenvalues)))
    return Spectrum(eigenvalues[:count], float(weights.sum())), _normalize_rows(basis[:, :count])


def _get_tolerance(relative: float, leading_fraction: float) -> float:
    """Scale by the variance beyond the first mode, so a nearly uniform field keeps its gradient."""
    return relative * max(1 - leading_fraction, 1e-8)


def _compute_point_weights(points: Matrix) -> Vector:
    """The trapezoidal rule on a tensor grid; otherwise equal parts of the bounding box."""
    weights, node_count = np.ones(points.shape[1]), 1
    for x in points[np.ptp(points, axis=1) > 0]:
        nodes, index = np.unique(x, return_inverse=True)
        weights *= np.convolve(np.diff(nodes), [0.5, 0.5])[index]
        node_count *= len(nodes)
    if node_count == len(weights):
        return weights
    extents = np.ptp(points, axis=1)
    return np.full(len(weights), extents[extents > 0].prod() / len(weights))


def _decompose_matrix(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Return decreasing eigenvalues, and eigenvectors that rounding neither rotates nor negates."""
    from threadpoolctl import threadpool_limits

    ramp = np.linspace(1, 2, len(matrix))
    scales = 1 + _SYMMETRY_PERTURBATION * ramp**2
    with threadpool_limits(1):
        eigenvalues, vectors = np.linalg.eigh(matrix * np.outer(scales, scales))
    vectors *= np.where(np.exp(ramp**3) @ vectors < 0, -1, 1)
    eigenvalues /= scales**2 @ vectors**2
    return np.maximum(eigenvalues[::-1], 0), vectors[:, ::-1]


def _normalize_rows(basis: Matrix) -> Matrix:
    variances = np.einsum("ij,ij->i", basis, basis)
    require_condition(
        float(variances.min()) > 1e-12, "`modes` is too small: a point has no variance"
    )
    return basis / np.sqrt(variances)[:, None]


@dataclass(frozen=True, eq=False)
class BoxExpansion:
    """An expansion on a box, by Galerkin's method with products of cosines.

    Its coefficients are those of the modes, then of each wave's cosine, then of each wave's sine.
    """

    spectrum: Spectrum
    low: Vector
    extents: Vector  # All positive.
    orders: Indices  # (axis, cosine): the function is Π cos(π order t), for t in the unit cube.
    modes: Matrix  # (cosine, mode): √λ φ in those functions.
    frequencies: Matrix  # (wave, axis), with respect to t.

    @property
    def coefficient_count(self) -> int:
        return self.modes.shape[1] + 2 * len(self.frequencies)

    def build_basis(self, points: Matrix) -> Matrix:
        """Return the matrix (point, coefficient) that gives the field at `points`."""
        t, mode_count = self._to_unit(points), self.modes.shape[1]
        is_large = t.shape[1] * self.coefficient_count > _MAX_DOUBLE_ENTRY_COUNT
        dtype = np.float32 if is_large else np.float64
        basis = np.empty((t.shape[1], self.coefficient_count), dtype)
        blocks = []  # A mode has cosines of one parity only.
        for rows in _group_by_parity(self.orders):
            columns = np.flatnonzero(self.modes[rows].any(axis=0))
            blocks.append((rows, columns, self.modes[np.ix_(rows, columns)].T.astype(dtype)))
        for start in range(0, t.shape[1], _CHUNK_SIZE):
            chunk = t[:, start : start + _CHUNK_SIZE]
            tables = [
                np.array(each.T, dtype, order="C") for each in self._tabulate_cosines([*chunk])
            ]
            smooth = np.zeros((mode_count, chunk.shape[1]), dtype)
            for rows, columns, weights in blocks:
                factors = [table[k] for table, k in zip(tables, self.orders[:, rows], strict=True)]
                smooth[columns] = weights @ reduce(np.multiply, factors)
            scale, amplitude = self._compute_scales(np.einsum("ij,ij->j", smooth, smooth))
            phases = (self.frequencies @ chunk).astype(dtype)
            parts = scale * smooth, amplitude * np.cos(phases), amplitude * np.sin(phases)
            basis[start : start + _CHUNK_SIZE] = np.concatenate(parts).T
        return basis

    def synthesize_realization(self, coefficients: Vector) -> tuple[Array, Array]:
        """Return the sums of the modes and of the waves on a tensor grid, where both separate."""
        cosines, waves, scale, amplitude = self._grid_tables
        xi, wave_coefficients = np.split(coefficients, [self.modes.shape[1]])
        smooth = scale * self._synthesize_grid(cosines, self.modes @ xi)
        if not len(self.frequencies):
            return smooth, amplitude
        a, b = np.split(wave_coefficients, 2)
        leading = reduce(lambda p, q: p[..., None, :] * q, waves[:-1]) * (a - 1j * b)
        pairs = leading.reshape(-1, len(a)).view(float)  # Re(p q) = Re p Re q - Im p Im q
        return smooth, amplitude * (pairs @ waves[-1].conj().view(float).T).reshape(scale.shape)

    def interpolate_realization(self, grids: tuple[Array, Array], points: Matrix) -> Vector:
        """The waves take the nearest node, since interpolating them would lose variance."""
        from scipy.ndimage import map_coordinates

        nodes = self._to_unit(points) * (np.array(grids[0].shape) - 1)[:, None]
        smooth = map_coordinates(grids[0], nodes, order=1, mode="mirror")
        return smooth + map_coordinates(grids[1], nodes, order=0, mode="mirror")

    @cached_property
    def _grid_tables(self) -> tuple[list[Matrix], list[Array], Array, Array]:
        sizes = self.orders.max(axis=1) + 1
        density = (_GRID_NODE_COUNTS[len(sizes)] / sizes.prod()) ** (1 / len(sizes))
        axes = [np.linspace(0, 1, round(density * size) + 1) for size in sizes]
        cosines = self._tabulate_cosines(axes)
        waves = [np.exp(1j * np.outer(t, w)) for t, w in zip(axes, self.frequencies.T, strict=True)]
        variance = reduce(np.add, (self._synthesize_grid(cosines, m) ** 2 for m in self.modes.T))
        return cosines, waves, *self._compute_scales(variance)

    def _synthesize_grid(self, cosines: list[Matrix], weights: Vector) -> Array:
        values = np.zeros([table.shape[1] for table in cosines])
        values[tuple(self.orders)] = weights
        for table in cosines:
            values = np.tensordot(values, table, (0, 1))
        return values

    def _tabulate_cosines(self, axes: list[Vector]) -> list[Matrix]:
        sizes = self.orders.max(axis=1) + 1
        return [np.cos(pi * np.outer(t, np.arange(n))) for t, n in zip(axes, sizes, strict=True)]

    def _compute_scales(self, variance: Array) -> tuple[Array, Array]:
        """Return the factors of the modes and of the waves that make the variance exactly 1."""
        if not len(self.frequencies):
            return variance**-0.5, 0 * variance
        missing = np.maximum(1 - variance, 0)
        return (variance + missing) ** -0.5, np.sqrt(missing / len(self.frequencies))

    def _to_unit(self, points: Matrix) -> Matrix:
        return (points - self.low[:, None]) / self.extents[:, None]


@lru_cache(maxsize=8)
def expand_on_box(
    kernel: MaternKernel,
    lengths: tuple[float, ...],
    bounds: tuple[tuple[float, float], ...],
    mode_count: int | None,
) -> BoxExpansion:
    """Return the expansion on the box with `bounds` for each axis. `mode_count` omits the waves."""
    low, high = np.array(bounds).T
    box_sides = (high - low) / lengths  # In correlation lengths.
    box_orders, volume = _select_orders(box_sides), float((high - low).prod())
    eigenvalues = volume * _solve_galerkin_problem(kernel, box_sides, box_orders)[0]
    # Cosines mirror the field at each face, which distorts it within their shortest wavelength.
    max_orders = box_orders.max(axis=1)
    margins = (high - low) * _MARGIN * (max_orders > 0) / (max_orders + 1)
    low, extents = low - margins, high - low + 2 * margins
    sides = extents / lengths
    orders = _select_orders(sides)
    fractions, modes = _solve_galerkin_problem(kernel, sides, orders)
    cumulative = np.cumsum(fractions[:MAX_MODE_COUNT])
    require_condition(
        float(cumulative[-1]) >= _MIN_FRACTION,
        f"`length` is too short for a domain of {box_sides.round(1).tolist()} lengths: "
        f"{MAX_MODE_COUNT} modes hold {cumulative[-1]:.1%} of the variance, and the minimum is "
        f"{_MIN_FRACTION:.0%}",
    )
    complete_fraction = 1 - _get_tolerance(_COMPLETION_TOLERANCE, fractions[0])
    target, complete = (
        int(np.searchsorted(cumulative, level)) + 1
        for level in (_TARGET_FRACTION, complete_fraction)
    )
    is_complete = complete <= min(_MAX_COMPLETION_RATIO * (target + 2), MAX_MODE_COUNT)
    count = mode_count or min(complete if is_complete else target, MAX_MODE_COUNT)
    frequencies = np.empty((0, len(sides)))
    if not (mode_count or is_complete):
        frequencies = _sample_tail_frequencies(kernel, sides, 1 - cumulative[count - 1])
    spectrum = Spectrum(eigenvalues[:count], volume)
    return BoxExpansion(spectrum, low, extents, orders, modes[:, :count].copy(), frequencies)


def _select_orders(sides: Vector) -> Indices:
    """Return the orders (axis, cosine) of the products with the lowest scaled frequencies."""
    orders = np.zeros((0, 1), dtype=np.intp)
    for count in range(1, len(sides) + 1):
        index, order = np.indices((orders.shape[1], _COSINE_COUNT)).reshape(2, -1)
        orders = np.vstack([orders[:, index], order])
        squared_frequencies = sides[:count] ** -2.0 @ orders**2
        orders = orders[:, np.argsort(squared_frequencies, kind="stable")[:_COSINE_COUNT]]
    return orders


def _group_by_parity(orders: Indices) -> list[Indices]:
    """Return the indices of the cosines that are even along the same axes."""
    parities = 2 ** np.arange(len(orders)) @ (orders % 2)
    return [np.flatnonzero(parities == parity) for parity in np.unique(parities)]


def _solve_galerkin_problem(
    kernel: MaternKernel, sides: Vector, orders: Indices
) -> tuple[Vector, Matrix]:
    """Return the eigenvalues on the unit cube, and √λ φ as columns of cosine coefficients.

    For a stationary kernel, ∬ c(s - t) fₖ(s) fₗ(t) = ∫ c(h) Π Rₖₗ(h) over the lags h ≥ 0. With
    fₖ = √2 cos(kπt), each axis has R = 0 for odd k + l, R = 4 (l sin lπh - k sin kπh)/(π (k² - l²))
    for other k ≠ l, and R = 2 (1 - h) cos kπh - 2 sin(kπh)/(kπ) for k = l.
    """
    sizes = orders.max(axis=1) + 1
    rules = [
        _build_lag_rule(min(1, kernel.cutoff / s), n)
        for s, n in zip(sides.tolist(), sizes.tolist(), strict=True)
    ]
    squares = [(side * h) ** 2 for side, (h, _) in zip(sides, rules, strict=True)]
    integrals = kernel(np.sqrt(reduce(np.add.outer, squares)))
    for (h, weights), size in zip(rules, sizes, strict=True):
        k = np.arange(size)[:, None]
        sines = np.sin(pi * k * h)
        diagonal = 2 * (1 - h) * np.cos(pi * k * h) - 2 * sines / (pi * np.maximum(k, 1))
        integrals = np.tensordot(integrals, np.vstack([sines, diagonal]) * weights, (0, 1))

    norms = sqrt(2) ** np.count_nonzero(orders, axis=0)
    eigenvalues, modes = np.empty(_COSINE_COUNT), np.zeros((_COSINE_COUNT, _COSINE_COUNT))
    for block in _group_by_parity(orders):
        terms = [_expand_lag_function(k[block], n) for k, n in zip(orders, sizes, strict=True)]
        matrix = np.zeros((len(block), len(block)))
        for choice in product(*terms):
            factors, indices = zip(*choice, strict=True)
            matrix += reduce(np.multiply, factors) * integrals[indices]
        eigenvalues[block], vectors = _decompose_matrix(matrix)
        modes[np.ix_(block, block)] = norms[block, None] * vectors * np.sqrt(eigenvalues[block])
    order = np.argsort(-eigenvalues, kind="stable")
    return eigenvalues[order], modes[:, order]


def _build_lag_rule(end: float, size: int) -> tuple[Vector, Vector]:
    """Return a composite Gauss-Legendre rule on [0, `end`] for cosine orders below `size`."""
    panel_count = ceil(size * end / 3) + 5
    nodes, weights = np.polynomial.legendre.leggauss(_PANEL_ORDER)
    points = np.add.outer(np.arange(panel_count), (nodes + 1) / 2).ravel()
    return points * end / panel_count, np.tile(weights, panel_count) * end / (2 * panel_count)


def _expand_lag_function(orders: Indices, size: int) -> list[tuple[Matrix, Indices]]:
    """Return Rₖₗ as two (factor, index) terms; the index is k for a sine and `size` + k for Rₖₖ."""
    row, column = np.meshgrid(orders, orders, indexing="ij")
    is_diagonal = row == column
    scale = 4 / (pi * np.where(is_diagonal, np.inf, row**2 - column**2))
    scale /= np.where(row * column, 1, sqrt(2))  # f₀ is 1.
    first = np.where(is_diagonal, 1.0, -row * scale), row + size * is_diagonal
    return [first, (column * scale, column)]


def _sample_tail_frequencies(kernel: MaternKernel, sides: Vector, fraction: float) -> Matrix:
    """Return frequencies from the `fraction` of the spectral density that varies fastest."""
    count = int(np.clip((fraction / _WAVE_TOLERANCE) ** 2, _MIN_WAVE_COUNT, _MAX_WAVE_COUNT))
    u = sample_sobol(ceil(count / max(fraction, 1e-3)), len(sides) + 1, np.random.default_rng(0))
    frequencies = kernel.to_frequencies(u) * sides
    # The modes resolve any wave along an axis that is shorter than half its wavelength.
    unresolved = np.where(np.abs(frequencies) > pi, frequencies / sides, 0.0)
    return frequencies[np.argsort(-np.linalg.norm(unresolved, axis=1), kind="stable")[:count]]
