import numpy as np
import pytest

from numeth_cli.algorithms.surrogates.gp.fitting import GpOptions, fit_gaussian_process
from numeth_cli.algorithms.surrogates.gp.transforms import IDENTITY, AsinhTransform, LogTransform


@pytest.mark.parametrize(
    ("transform", "sign"),
    [(IDENTITY, 1), (LogTransform(1), 1), (LogTransform(-1), -1), (AsinhTransform(2, 0.3, 1), 1)],
)
def test_inverse_and_jacobian_match_the_transform(transform, sign):
    y, h = sign * np.geomspace(0.1, 50, 9), 1e-6
    slope = (transform(y + h) - transform(y - h)) / (2 * h)
    assert transform.apply_inverse(transform(y)) == pytest.approx(y)
    assert np.exp(transform.compute_log_jacobian(y)) == pytest.approx(slope, rel=1e-6)


def test_asinh_transform_preserves_the_sign():
    y = np.array([-5, -1e-6, 1e-6, 5])
    assert (np.sign(AsinhTransform.create_sign_preserving(-7, 0.1)(y)) == np.sign(y)).all()


def test_evidence_selects_the_log_transform_for_an_exponential():
    x = np.random.default_rng(0).random((25, 2))
    y, options = np.exp(9 * x.sum(axis=1)), GpOptions(quick=True)
    log_fit = fit_gaussian_process(x, y, options, transform=LogTransform(1))
    assert log_fit.output_score < fit_gaussian_process(x, y, options).output_score
    assert log_fit.mean(np.full((1, 2), 0.5)) == pytest.approx(9, abs=1e-2)
