"""Natural frequencies against closed forms."""

from math import pi

import meshio
import numpy as np
import pytest


def test_cantilever_matches_beam_theory(solve_solid):
    result = solve_solid(
        mesh={"rectangle": {"x": [0, 100], "y": [0, 1], "cells": [60, 1]}},
        plane="stress",
        density=3,
        poisson_ratio=0,
        boundaries={"left": {"displacement": 0}},
        modes=2,
        save_field=True,
    )
    expected = np.array([1.875104, 4.694091]) ** 2 / 100**2 * np.sqrt(200 / 12 / 3) / (2 * pi)
    assert result["outputs.frequencies"] == pytest.approx(expected, rel=2e-3)
    tip = np.abs(meshio.read(result.directory / "field.vtu").point_data["mode_1"]).max()
    assert tip == pytest.approx(2 / np.sqrt(300), rel=1e-3)  # for unit modal mass


@pytest.mark.parametrize(("dim", "rigid_count"), [(2, 3), (3, 6)])
def test_free_body_has_rigid_modes_then_lame_mode(solve_solid, build_grid, dim, rigid_count):
    """A free square or cube has a pure shear mode with f = c/√2 for unit edges."""
    result = solve_solid(
        mesh=build_grid(dim, 3 if dim == 3 else 6),
        plane="strain" if dim == 2 else None,
        density=5,
        modes=rigid_count + 10,
    )
    frequencies = np.array(result["outputs.frequencies"])
    assert (frequencies == 0).tolist() == [True] * rigid_count + [False] * 10
    lame_frequency = np.sqrt(200 / 2.6 / 5 / 2)
    assert np.abs(frequencies / lame_frequency - 1).min() < 5e-3


def test_thin_ring_breathes(solve_solid):
    result = solve_solid(
        mesh={"rectangle": {"x": [9.95, 10.05], "y": [0, 0.1], "cells": 1}},
        axisymmetric=True,
        density=2,
        modes=3,
    )
    breathing = np.sqrt(200 / 2) / (2 * pi * 10)
    assert result["outputs.frequencies"] == pytest.approx(
        [0, breathing / 2**0.5, breathing], rel=2e-3
    )
