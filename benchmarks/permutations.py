"""A million-point permutation, and group orders beside SymPy."""

import json
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROUNDS, Section, measure_numeth, measure_peer
from numeth_cli.algorithms.permutations.algebra import decompose_cycles, extend_degree
from numeth_cli.algorithms.permutations.families import build_named_generators
from numeth_cli.algorithms.permutations.formatting import format_cycles, format_rows
from numeth_cli.algorithms.permutations.groups import build_group

PEER_SECONDS = 5


def build_rubik_generators():
    """Quarter turns of the faces, acting on the 48 stickers that move: (cubie, normal)."""
    cubies = [c for c in np.ndindex(3, 3, 3) if sum(x != 1 for x in c) > 1]
    stickers = [(c, axis) for c in cubies for axis in range(3) if c[axis] != 1]

    def rotate_sticker(sticker, axis, layer):
        cubie, normal = list(sticker[0]), sticker[1]
        if cubie[axis] != layer:
            return sticker
        a, b = (axis + 1) % 3, (axis + 2) % 3
        cubie[a], cubie[b] = 2 - cubie[b], cubie[a]
        return tuple(cubie), {a: b, b: a}.get(normal, normal)

    return [
        np.array([stickers.index(rotate_sticker(s, axis, layer)) for s in stickers])
        for axis in range(3)
        for layer in (0, 2)
    ]


def build_psl_generators(q):
    """PSL(2, q) on the projective line: x + 1 and -1/x, with infinity as point q."""
    inversion = [q, *(-pow(x, -1, q) % q for x in range(1, q)), 0]
    return [np.append((np.arange(q) + 1) % q, q), np.array(inversion)]


def build_wreath_generators(size, blocks):
    n = size * blocks
    swap = np.roll(np.arange(2 * size), size)
    return [
        extend_degree(s, n)
        for s in (*build_named_generators(f"S{size}"), swap, (np.arange(n) + size) % n)
    ]


def scramble_generators(generators):
    """Return generators of the same group that have nearly full support."""
    rng, pool = np.random.default_rng(0), list(generators)
    for _ in range(100):
        i, j = rng.choice(len(pool), 2, replace=False)
        pool[i] = pool[i][pool[j]]
    return pool


GROUPS = {
    "Rubik's cube": (build_rubik_generators(), 43_252_003_274_489_856_000),
    "S5 wr S8": (build_wreath_generators(5, 8), 120**8 * math.factorial(8)),
    "S5 wr S8, from random generators": (
        scramble_generators(build_wreath_generators(5, 8)),
        120**8 * math.factorial(8),
    ),
    "S2 wr S30": (build_wreath_generators(2, 30), 2**30 * math.factorial(30)),
    "S10 wr S100": (
        build_wreath_generators(10, 100),
        math.factorial(10) ** 100 * math.factorial(100),
    ),
    "PSL(2, 251)": (build_psl_generators(251), 251 * (251**2 - 1) // 2),
    "PSL(2, 997)": (build_psl_generators(997), 997 * (997**2 - 1) // 2),
    "D1000": (build_named_generators("D1000"), 2000),
    "S1000": (build_named_generators("S1000"), math.factorial(1000)),
}


def measure_decompositions(directory):
    n = 1_000_000
    shuffle = np.random.default_rng(0).permutation(n)
    pairs = np.empty(n, dtype=int)
    pairs[shuffle] = shuffle.reshape(-1, 2)[:, ::-1].ravel()
    texts = {
        "Random, as images": format_rows(shuffle[:, None]),
        "Random, as cycles": format_cycles(decompose_cycles(shuffle)),
        "500,000 swaps, as cycles": format_cycles(decompose_cycles(pairs)),
    }
    rows = []
    for name, text in texts.items():
        (directory / "p.txt").write_text(text)
        timing = measure_numeth({"study": "perm decompose", "file": str(directory / "p.txt")})
        rows.append([name, timing.seconds])
    method = "The whole process, from a file to cycles, transpositions and inverse on disk."
    return Section("A million-point permutation", method, ["Input", "Seconds"], rows)


def measure_group_orders(directory):
    rows = []
    for name, (generators, order) in GROUPS.items():
        times = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            computed_order = build_group(generators).order
            times.append(time.perf_counter() - start)
        assert computed_order == order, name
        (directory / "g.json").write_text(json.dumps([s.tolist() for s in generators]))
        peer = measure_peer("groups_sympy.py", directory / "g.json", PEER_SECONDS, rounds=1).output
        numeth_seconds, bound = statistics.median(times), "" if peer["finished"] else "over "
        ratio = f"{bound}{peer['seconds'] / numeth_seconds:.1f}"
        rows.append(
            [name, generators[0].size, numeth_seconds, f"{bound}{peer['seconds']:.3g}", ratio]
        )
    return Section(
        "Group orders",
        "Seconds from generators to the exact order, without start-up on either side. SymPy is "
        f"stopped after {PEER_SECONDS} s.",
        ["Group", "Degree", "numeth", "SymPy", "Times faster"],
        rows,
    )


def run():
    with tempfile.TemporaryDirectory() as directory:
        return [measure_decompositions(Path(directory)), measure_group_orders(Path(directory))]
