"""PCA with a scikit-learn Gaussian process for each component, on the damped oscillator."""

import json
import warnings

import numpy as np
from scipy.stats import qmc
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

warnings.simplefilter("ignore")
t = np.linspace(0, 10, 500)
unit = np.vstack([qmc.Sobol(4, seed=1).random(200), np.random.default_rng(1).random((200, 4))])
a, zeta, omega, phi = ([0.8, 0.05, 1.8, 0] + unit * [0.4, 0.1, 0.4, 0.5]).T[:, :, None]
y = a * np.exp(-zeta * omega * t) * np.cos(omega * t + phi)
pca = PCA(1 - 1e-7).fit(y[:200])
mean, variance = pca.mean_, 0.0
for mode, scores in zip(pca.components_, pca.transform(y[:200]).T, strict=True):
    kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(4), (0.05, 1e3))
    process = GaussianProcessRegressor(kernel, normalize_y=True).fit(unit[:200], scores)
    value, std = process.predict(unit[200:], return_std=True)
    mean, variance = mean + np.outer(value, mode), variance + np.outer(std, mode) ** 2
squares = (mean - y[200:]) ** 2
print(json.dumps({"rmse": squares.mean() ** 0.5, "coverage": np.mean(squares <= 3.84 * variance)}))
