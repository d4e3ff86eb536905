"""Registry of studies, model kinds and backends. Each is imported at first use."""

from importlib import import_module
from pathlib import Path
from typing import Any

GROUPS = {
    "fem": "Finite elements: heat conduction, stress and natural frequencies.",
    "mc": "Monte Carlo: spread, failure and sensitivity.",
    "dist": "Distributions fitted to measurements.",
    "doe": "Design of experiments.",
    "rsm": "Response surfaces.",
    "surrogate": "Emulators of expensive models.",
    "opt": "Optimisation and least-squares fitting.",
    "bayes": "Bayesian calibration.",
    "perm": "Permutations, their groups and representations.",
}

# Help texts. The STUDY of `mc run` is in `studies/mc_run/study.py`.
STUDIES = {
    "fem solve": "Solve a heat or elasticity problem.",
    "fem converge": "Refine the mesh; report rates and extrapolated outputs.",
    "fem mwr": "Solve a 1D problem by weighted residuals.",
    "mc run": "Estimate moments, quantiles and probabilities by sampling.",
    "mc integrate": "Compute moments by quadrature or Laplace's method.",
    "mc sensitivity": "Find which inputs matter.",
    "mc reliability": "Estimate a small probability of failure.",
    "dist fit": "Fit and rank distributions, and a copula.",
    "doe design": "Plan the runs of an experiment.",
    "doe analyze": "Find effects and interactions in a table of runs.",
    "rsm fit": "Fit a polynomial and find its best point.",
    "surrogate fit": "Fit a Gaussian process or a polynomial chaos.",
    "surrogate active": "Choose each run where it teaches most.",
    "surrogate predict": "Predict at new points, with intervals.",
    "opt minimize": "Find the best design, also under uncertainty.",
    "opt fit": "Fit parameters to data by least squares.",
    "bayes calibrate": "Find the parameters' posterior, given data.",
    "bayes compare": "Weigh candidate models by their evidence.",
    "perm decompose": "Cycles, transpositions, parity, order and inverse.",
    "perm compose": "Products, powers and inverses.",
    "perm group": "Order, membership, orbits and classes of a group.",
    "perm represent": "Matrix representations and their characters.",
}

# The module that holds each kind's `load(binding)`.
MODEL_KINDS = {
    "expression": "expression",
    "python": "python.function",
    "command": "command.program",
    "external": "external.model",
    "fem": "fem.model",
    "surrogate": "surrogate.model",
}


# The module that holds each backend's `start_backend(setup)`.
BACKENDS = {"local": "local", "scheduler": "dask", "slurm": "slurm.backend"}


def load_study(name: str) -> Any:
    return import_module(f"numeth_cli.studies.{name.replace(' ', '_')}.study").STUDY


def get_model_loader(kind: str) -> Any:
    return import_module(f"numeth_cli.models.kinds.{MODEL_KINDS[kind]}").load


def get_backend_factory(name: str) -> Any:
    return import_module(f"numeth_cli.models.backends.{BACKENDS[name]}").start_backend


def get_starter_directory(name: str) -> Path:
    return Path(__file__).parent / "studies" / name.replace(" ", "_") / "template"
