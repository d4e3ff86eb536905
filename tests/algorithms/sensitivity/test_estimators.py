from math import pi

import numpy as np
import pytest

from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.sensitivity.given_data import estimate_given_data_indices
from numeth_cli.algorithms.sensitivity.local import estimate_local_sensitivities
from numeth_cli.algorithms.sensitivity.morris import MorrisTrajectories, estimate_morris_measures
from numeth_cli.algorithms.sensitivity.sobol import PickFreezeDesign, compute_scramble_shape

SINGLES = [[0], [1], [2]]
V1, V2, V13 = (1 + 0.1 * pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * pi**8 * 8 / 225
V = V1 + V2 + V13
FIRST, TOTAL = np.array([V1, V2, 0]) / V, np.array([V1 + V13, V2, V13]) / V


def evaluate_ishigami(cube):
    x1, x2, x3 = pi * (2 * cube.T - 1)
    return (np.sin(x1) * (1 + 0.1 * x3**4) + 7 * np.sin(x2) ** 2)[None]


def estimate_sobol_indices(
    model, samples, seed=0, groups=SINGLES, second_order=False, single_call=True
):
    rng, design = np.random.default_rng(seed), PickFreezeDesign(groups, second_order)
    scrambles, size = compute_scramble_shape(samples)
    sums = []
    for _ in range(scrambles):
        a, b = np.hsplit(sample_sobol(size, 6, rng), 2)
        sums.append(
            design.compute_saltelli_sums(
                design.evaluate(model, a, b, single_call=single_call), np.zeros(1)
            )[0]
        )
    return design.estimate_sobol_indices(np.array(sums), 0.0, 0.95)


def get_values(estimates):
    return [estimate.value for estimate in estimates]


def check_coverage(estimates, truths):
    return [e.low <= truth <= e.high for e, truth in zip(estimates, truths, strict=True)]


@pytest.mark.parametrize("single_call", [False, True])
def test_sobol_indices_of_ishigami(single_call):
    indices = estimate_sobol_indices(
        evaluate_ishigami, 2**16, second_order=True, single_call=single_call
    )
    assert get_values(indices.measures["first"]) == pytest.approx(FIRST, abs=0.005)
    assert get_values(indices.measures["total"]) == pytest.approx(TOTAL, abs=0.005)
    assert get_values(indices.second_order.values()) == pytest.approx([0, V13 / V, 0], abs=0.005)
    assert indices.summary["variance"].value == pytest.approx(V, rel=0.005)


def test_a_dominant_input_needs_few_points():
    def evaluate_model(x):
        return (np.exp(4 * x[:, 0]) + 0.01 * x[:, 1])[None]

    measures = estimate_sobol_indices(evaluate_model, 64).measures
    for kind in ("first", "total"):
        assert get_values(measures[kind]) == pytest.approx([1, 0, 0], abs=1e-3)


def test_given_data_resolves_oscillation_within_default_bins():
    x = np.random.default_rng(0).random((2000, 2))
    y = np.sin(60 * pi * x[:, 0]) + 6**0.5 * x[:, 1]
    first = estimate_given_data_indices(x, y, [False] * 2, [[0], [1]], 0.95).measures["first"]
    assert get_values(first) == pytest.approx([0.5, 0.5], abs=0.05)


def test_a_group_gets_its_members_interaction():
    indices = estimate_sobol_indices(evaluate_ishigami, 2**15, groups=[[0, 2], [1]])
    assert get_values(indices.measures["first"]) == pytest.approx([1 - V2 / V, V2 / V], abs=0.01)


def test_sobol_intervals_cover_and_negative_estimates_are_kept():
    runs = [estimate_sobol_indices(evaluate_ishigami, 512, seed).measures for seed in range(60)]
    hits = [
        check_coverage(run["first"], FIRST) + check_coverage(run["total"], TOTAL) for run in runs
    ]
    assert 0.91 <= np.mean(hits) <= 0.99
    assert 15 < sum(run["first"][2].value < 0 for run in runs) < 45


@pytest.mark.parametrize("samples", [8, 17, 1000, 1024, 5000])
def test_scrambles_are_powers_of_two_that_hold_the_sample(samples):
    scrambles, size = compute_scramble_shape(samples)
    assert 8 <= scrambles <= 16
    assert size & (size - 1) == 0
    assert samples <= scrambles * size < 1.125 * samples


def test_given_data_intervals_cover_with_correlated_inputs():
    hits = []
    for seed in range(100):
        a, e, inactive = np.random.default_rng(seed).standard_normal((3, 1000))
        b = 0.5 * a + 0.75**0.5 * e
        x = np.column_stack([a, b, inactive])
        first = estimate_given_data_indices(x, a + b, [False] * 3, SINGLES, 0.95).measures["first"]
        hits.append(check_coverage(first, [0.75, 0.75, 0]))
    assert (np.mean(hits, axis=0) >= 0.9).all()
    assert np.mean(hits) <= 0.98


def test_given_data_intervals_cover_for_a_small_table():
    hits = []
    for seed in range(60):
        x = np.random.default_rng(seed).random((100, 10))
        indices = estimate_given_data_indices(
            x, x.sum(1), [False] * 10, [[j] for j in range(10)], 0.95
        )
        hits += check_coverage(indices.measures["first"], [0.1] * 10)
    assert 0.92 <= np.mean(hits) <= 0.98


def test_given_data_intervals_cover_for_twenty_rows():
    hits = []
    for seed in range(150):
        x = np.random.default_rng(seed).random((20, 3))
        indices = estimate_given_data_indices(
            x, evaluate_ishigami(x)[0], [False] * 3, SINGLES, 0.95
        )
        hits += check_coverage(indices.measures["first"], FIRST)
    assert 0.92 <= np.mean(hits) <= 0.98


def test_given_data_finds_an_interaction():
    x = np.random.default_rng(0).random((20_000, 3))
    indices = estimate_given_data_indices(
        x, evaluate_ishigami(x)[0], [False] * 3, SINGLES, 0.95, second_order=True
    )
    assert get_values(indices.measures["first"]) == pytest.approx(FIRST, abs=0.015)
    assert get_values(indices.second_order.values()) == pytest.approx([0, V13 / V, 0], abs=0.02)


def test_given_data_takes_labels_and_ignores_the_order_of_tied_rows():
    rng = np.random.default_rng(0)
    label, inactive = rng.integers(4, size=4000), np.maximum(rng.standard_normal(4000), 0)
    y = np.array([1.0, -1, -1, 1])[label] + rng.standard_normal(4000)
    x = np.column_stack([label, inactive])[np.argsort(y)]
    indices = estimate_given_data_indices(x, np.sort(y), [True, False], [[0], [1]], 0.95)
    assert get_values(indices.measures["first"]) == pytest.approx([0.5, 0], abs=0.025)


def test_morris_detects_input_with_grid_period():
    paths = MorrisTrajectories.draw_trajectories(400, 3, SINGLES, np.random.default_rng(0))
    y = 3 * paths.points[:, 0] + np.sin(12 * pi * paths.points[:, 1])
    measures = estimate_morris_measures(paths.compute_elementary_effects(y), SINGLES, 0.95).measures
    assert get_values(measures["mu"])[::2] == pytest.approx([3, 0])
    assert measures["sigma"][0].value == pytest.approx(0, abs=1e-12)
    assert measures["mu_star"][1].low > 1


@pytest.mark.parametrize("digits", [17, 6])
def test_local_gradients_lie_within_their_intervals(digits):
    def evaluate_model(x):
        return np.array([[float(f"{y:.{digits - 1}e}") for y in x[:, 0] ** 2 * np.exp(x[:, 1])]])

    unbounded = np.full(2, np.inf)
    point, covariance = np.array([3.0, 1.0]), np.diag([0.04, 0.01])
    (indices,) = estimate_local_sensitivities(
        evaluate_model, point, covariance, -unbounded, unbounded
    )
    assert all(check_coverage(indices.measures["gradient"], [6 * np.e, 9 * np.e]))
    assert get_values(indices.measures["elasticity"]) == pytest.approx([2, 1], rel=5e-3)
    assert get_values(indices.measures["share"]) == pytest.approx([0.64, 0.36], abs=5e-3)
