"""What every study shares for random fields: their default domains, and their figures."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.random_field import FieldRealization, RandomField
from numeth_cli.arrays import Matrix
from numeth_cli.errors import SpecError
from numeth_cli.results import Figure
from numeth_cli.spec.base import StudySpec
from numeth_cli.spec.inputs import is_positional_field
from numeth_cli.studies.study import Context

_CURVE_COUNT, _MAP_COUNT = 5, 4
_CURVE_POINT_COUNT, _MAP_SIDE_COUNT, _MAX_SHOWN_POINT_COUNT = 800, 120, 20_000


def resolve_field_domains(spec: StudySpec, context: Context) -> StudySpec:
    """Return `spec` with the bounds of the model's mesh as the default `domain` of each field."""
    inputs, model = dict(context.inputs), getattr(spec, "model", None)
    for name in [name for name in inputs if is_positional_field(inputs[name])]:
        field = inputs[name].field
        if model and not model.fem:
            message = "needs `points`, unless it sets a parameter of a `fem` model"
            raise SpecError(message, ("inputs", name, "field"))
        if model and field.domain is None:
            from numeth_cli.models.kinds.fem.random_fields import measure_mesh_bounds
            from numeth_cli.models.kinds.fem.spec.solve import SolveSpec

            with context.files.set_active():
                bounds = measure_mesh_bounds(context.load_spec(model.fem, SolveSpec), set(inputs))
            field = field.model_copy(update={"domain": bounds})
            inputs[name] = inputs[name].model_copy(update={"field": field})
            context.inputs, spec = inputs, spec.model_copy(update={"inputs": inputs})
    return spec


def iter_field_figures(context: Context) -> Iterator[Figure]:
    for index, field in enumerate(context.random_fields.values(), start=1):
        is_section = field.points is None and len(field.axes) == 3
        caption = "Independent draws from the input's distribution."
        caption += " The section at the middle of z." * is_section
        draw = partial(_draw_realizations, field=field, rng=context.create_rng("field figure"))
        yield Figure(f"field-{index}-realizations", f"Realisations of {field.name}", draw, caption)
        caption = (
            f"{len(field.spectrum.eigenvalues)} modes hold {field.spectrum.variance_fraction:.1%} "
            f"of the Gaussian field's variance; it has {field.coefficient_count} coefficients."
        )
        draw = partial(_draw_spectrum, field=field)
        yield Figure(f"field-{index}-spectrum", f"Spectrum of {field.name}", draw, caption)


def _draw_realizations(figure: Any, field: RandomField, rng: np.random.Generator) -> None:
    is_curve = len(field.axes) == 1
    xi = rng.standard_normal((field.coefficient_count, _CURVE_COUNT if is_curve else _MAP_COUNT))
    if field.points is None:
        points = _build_display_grid(field)
        values = np.array([FieldRealization(field, each)(*points) for each in xi.T])
    else:
        step = 1 + field.points.shape[1] // _MAX_SHOWN_POINT_COUNT
        points, values = field.points[:, ::step], field.to_values(xi)[::step].T
    labels, points = ["xyz"[axis] for axis in field.axes], points[field.axes]
    if is_curve:
        order, axes = np.argsort(points[0]), figure.subplots()
        axes.plot(points[0, order], values[:, order].T, linewidth=1)
        axes.set(xlabel=labels[0], ylabel=field.name)
        return
    is_spatial = field.points is not None and len(points) == 3
    panels = figure.subplots(2, 2, subplot_kw={"projection": "3d"} if is_spatial else {}).ravel()
    limits = {"vmin": values.min(), "vmax": values.max(), "rasterized": True}
    for axes, each in zip(panels, values, strict=True):
        if field.points is None:
            x, y, colors = np.reshape([*points[:2], each], (3, _MAP_SIDE_COUNT, -1))
            artist = axes.pcolormesh(x, y, colors, shading="gouraud", **limits)
        else:
            size = np.clip(2e4 / each.size, 2, 40)
            artist = axes.scatter(*points, c=each, s=size, linewidths=0, **limits)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        axes.grid(visible=False)
    figure.colorbar(artist, ax=list(panels), label=field.name)


def _build_display_grid(field: RandomField) -> Matrix:
    """Return positions on a line, or on a plane through the middle of the domain."""
    count = _CURVE_POINT_COUNT if len(field.axes) == 1 else _MAP_SIDE_COUNT
    axes = [
        np.linspace(low, high, count) if axis in field.axes[:2] else (low + high) / 2
        for axis, (low, high) in enumerate(field.bounds.tolist())
    ]
    return np.reshape(np.meshgrid(*axes), (len(axes), -1))


def _draw_spectrum(figure: Any, field: RandomField) -> None:
    eigenvalues, (left, right) = field.spectrum.eigenvalues, figure.subplots(1, 2)
    modes = np.arange(1, len(eigenvalues) + 1)
    left.semilogy(modes, eigenvalues, ".-")
    left.set(xlabel="Mode", ylabel="Eigenvalue")
    right.plot(modes, np.cumsum(eigenvalues) / field.spectrum.volume, ".-")
    right.set(xlabel="Modes", ylabel="Fraction of the variance", ylim=(0, 1.02))
