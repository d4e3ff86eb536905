import numpy as np
import pytest

from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.sequences import sample_sobol
from numeth_cli.algorithms.surrogates.component import Component

FACTORS = tuple(Factor(name, 1, 3) for name in "abc")


def compute_power_law(x):
    return x[:, 0] ** 3 / (x[:, 1] ** 2.5 * x[:, 2])


def fit_component(function, count):
    x = 1 + 2 * sample_sobol(count, 3, np.random.default_rng(0))
    return Component(FACTORS).fit(x, function(x), None), x


@pytest.mark.parametrize(
    ("function", "count", "tolerance"),
    [
        (compute_power_law, 14, 1e-4),
        (lambda x: 2 - compute_power_law(x), 19, 0.05),
        (lambda x: (x[:, 0] - 2) ** 5 + x[:, 1] * (x[:, 2] - 2) ** 3, 64, 1e-8),
        (lambda x: np.cos(x @ [2, 1.5, -1]), 32, 1e-3),
    ],
    ids=["power law", "margin of a power law", "sparse polynomial", "ridge"],
)
def test_structure_is_exploited(function, count, tolerance):
    model = fit_component(function, count)[0].model
    x = 1 + 2 * np.random.default_rng(1).random((200, 3))
    mean, std = model.predict(x)
    assert np.std(mean - function(x)) < tolerance * function(x).std()
    assert np.mean(np.abs(mean - function(x)) < 2 * std) > 0.9
    assert np.isfinite(model.mean(-x)).all()


def test_log_transform_ends_with_a_run_of_the_other_sign():
    component, x = fit_component(compute_power_law, 14)
    x, y = np.vstack([x, [1, 3, 3]]), np.append(compute_power_law(x), -0.1)
    assert component.fit(x, y, None).model.mean(x[-1:]) == pytest.approx(-0.1, abs=0.1)


def test_jump_is_not_taken_for_a_ridge():
    def compute_step(x):
        return 1.0 * (x.sum(axis=1) > 6)

    component = fit_component(compute_step, 24)[0]
    x = 1 + 2 * np.random.default_rng(1).random((500, 3))
    error = np.std(component.model.mean(x) - compute_step(x))
    assert component.held_out_errors.std() > 0.6 * error
