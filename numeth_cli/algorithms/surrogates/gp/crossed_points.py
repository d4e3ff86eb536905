"""Fast kernel sums on a few designs, each crossed with the same draws of the other inputs.

Optimisation under uncertainty predicts at such points. If the kernel is a product over columns,
k((d, u), x) = k(d, x) k(u, x), and the large factor k(u, x) serves every design.
"""

import hashlib
import threading
from collections.abc import Iterable

import numpy as np

from numeth_cli.algorithms.surrogates.gp.kernels import Kernel, split_row_chunks
from numeth_cli.arrays import Array, Matrix, Vector

_MIN_DRAW_COUNT = 256
_MAX_CACHED_ENTRY_COUNT, _MAX_CACHED_KEY_COUNT = 2**25, 1000
_CACHE_LOCK = threading.Lock()
# Row chunks of k(u, x) by digest, shared by all kernels so that one limit bounds the memory.
_cached_factors: dict[bytes, list[Matrix]] = {}


def multiply_crossed_kernel(kernel: Kernel, a: Matrix, b: Matrix, weights: Vector) -> Vector | None:
    """Return k(a, b) @ `weights`, or None unless `a` is crossed and `kernel` is separable."""
    if len(a) < _MIN_DRAW_COUNT or not kernel.is_separable:
        return None
    is_design: Array = np.all(a[:_MIN_DRAW_COUNT] == a[0], axis=0)
    if is_design.all() or not is_design.any():
        return None
    designs, draws = a[:, is_design], a[:, ~is_design]
    is_later_design: Array = np.any(designs != designs[0], axis=1)
    draw_count = int(is_later_design.argmax()) or len(a)
    designs, draws = designs[::draw_count], draws[:draw_count]
    if len(a) % draw_count:
        return None
    grid = a.reshape(len(designs), draw_count, -1)
    if np.any(grid[:, :, is_design] != designs[:, None]) or np.any(grid[:, :, ~is_design] != draws):
        return None
    design_weights = kernel.select_columns(is_design)(designs, b[:, is_design]) * weights
    chunks = _compute_factor_chunks(kernel.select_columns(~is_design), draws, b[:, ~is_design])
    products = [design_weights @ chunk.T for chunk in chunks]
    return np.hstack(products).ravel()


def _compute_factor_chunks(kernel: Kernel, a: Matrix, b: Matrix) -> Iterable[Matrix]:
    """Return k(a, b) in row chunks, which are cached from the second request on."""
    chunks = (kernel(a[rows], b) for rows in split_row_chunks(len(a), len(b)))
    parts = (*vars(kernel).values(), a.shape, a, b)
    content = b"|".join(np.asarray(part).tobytes() for part in parts if part is not None)
    key = hashlib.sha256(content + bytes([kernel.anova_weights is None])).digest()
    with _CACHE_LOCK:
        if cached := _cached_factors.get(key):
            return cached
        is_repeated, entry_count = key in _cached_factors, len(a) * len(b)
        if entry_count > _MAX_CACHED_ENTRY_COUNT:
            return chunks
        entry_count += sum(chunk.size for factor in _cached_factors.values() for chunk in factor)
        if entry_count > _MAX_CACHED_ENTRY_COUNT or len(_cached_factors) > _MAX_CACHED_KEY_COUNT:
            _cached_factors.clear()
        _cached_factors[key] = list(chunks) if is_repeated else []
        return _cached_factors[key] or chunks
