"""`linspace` in the outputs of `fem solve`, against closed forms."""

import numpy as np
import pytest

from numeth_cli.errors import SpecError

ROD = {"study": "fem solve", "mesh": {"interval": {"x": [0, 1], "cells": 4}}, "degree": 2}


def test_line_of_probes_is_a_vector(run_spec, assert_verified):
    outputs = {"profile": {"point": ["linspace(0, 1, 11)"]}, "middle": {"point": [0.5]}}
    outcome = run_spec(
        ROD | {"source": 2, "boundaries": {"all": {"dirichlet": 0}}, "outputs": outputs}
    )
    x = np.linspace(0, 1, 11)
    assert outcome["outputs"] == {
        "profile": pytest.approx(x * (1 - x)),
        "middle": pytest.approx(0.25),
    }
    path = outcome.directory / "probes.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2))
    np.testing.assert_allclose(table.T, [x, x * (1 - x)], atol=1e-12)
    assert assert_verified(outcome.directory)


def test_times_and_lines_in_a_transient(run_spec):
    outputs = {
        "history": {"mean": "domain", "time": "linspace(0, 1, 5)"},
        "profile": {"point": ["linspace(0, 1, 3)"], "time": 0.5},
    }
    spec = ROD | {"source": 3, "time": {"end": 1, "step": 0.25, "initial": 0}, "outputs": outputs}
    outcome = run_spec(spec)
    assert outcome["outputs.history"] == pytest.approx(np.linspace(0, 3, 5))
    assert outcome["outputs.profile"] == pytest.approx([1.5] * 3)
    outputs["profile"]["time"] = "linspace(0, 1, 4)"
    with pytest.raises(SpecError, match="different sizes"):
        run_spec(spec)
