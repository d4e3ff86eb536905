"""Rendering of figures to PNG files, without changing Matplotlib's global state."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib import cycler, rc_context  # type: ignore[attr-defined]
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Canvas
from matplotlib.legend import Legend
from matplotlib.ticker import AutoLocator, LogFormatterSciNotation, LogLocator, NullLocator

from numeth_cli.results import Figure, format_value
from numeth_cli.runs.reports.units import append_unit

COLORS = ["#1f66ad", "#e07b1a", "#2a9d6f", "#c0392b", "#7b5ea7", "#8c6d46", "#d167a5", "#5a6675"]
RC_PARAMS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "font.size": 9.5,
    "grid.color": "#e3e8ee",
    "legend.frameon": False,
    "text.parse_math": False,
    "text.usetex": False,
}
_DPI = 140
_AUTOMATIC_LABEL = re.compile(r"_(child|container)\d+|_no_?legend_")
_SUPERSCRIPTS = str.maketrans("-.0123456789", "⁻·⁰¹²³⁴⁵⁶⁷⁸⁹")


class _PlainLogFormatter(LogFormatterSciNotation):
    """Log-scale tick labels in Unicode, since mathtext is disabled."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        label = super().__call__(x, pos).removeprefix(r"$\mathdefault{").removesuffix("}$")
        label = re.sub(r"\^\{(.*?)\}", lambda match: match[1].translate(_SUPERSCRIPTS), label)
        return self.fix_minus(label.replace(r"\times", "×"))


def _escape_legend_labels(axes: Axes) -> None:
    """Prefix a zero-width space, since legends omit labels that start with an underscore."""
    artists: list[Any] = [*axes.lines, *axes.patches, *axes.collections, *axes.containers]
    for artist in artists:
        label = str(artist.get_label())
        if label.startswith("_") and not _AUTOMATIC_LABEL.fullmatch(label):
            artist.set_label(f"\N{ZERO WIDTH SPACE}{label}")


class _LiteralAxes(Axes):
    def legend(self, *args: Any, **kwargs: Any) -> Legend:
        _escape_legend_labels(self)
        return super().legend(*args, **kwargs)


class _LiteralCanvas(Canvas):
    """A figure whose legends, and those of its axes, show every label that a recipe sets."""

    def add_subplot(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("projection") == "3d":
            kwargs["axes_class"] = import_module("mpl_toolkits.mplot3d").Axes3D
            del kwargs["projection"]
        elif "projection" not in kwargs:
            kwargs.setdefault("axes_class", _LiteralAxes)
        return super().add_subplot(*args, **kwargs)

    def legend(self, *args: Any, **kwargs: Any) -> Legend:
        for axes in self.axes:
            _escape_legend_labels(axes)
        return super().legend(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """Jupyter otherwise shows a figure only after pyplot has been imported."""
        self.savefig(buffer := BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def _label_log_axis(axis: Axis) -> None:
    """Give a logarithmic axis several numbers, whatever its range."""
    if not isinstance(axis.get_major_formatter(), LogFormatterSciNotation):
        return
    low, high = sorted(axis.get_view_interval())
    axis.set_minor_locator(NullLocator())  # minor ticks take a third of the drawing time
    if high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 7 * low else AutoLocator())
    if high < 100 * low or (low >= 1e-3 and high < 1e5):
        axis.set_major_formatter(lambda x, _: format_value(x))
    else:
        axis.set_major_formatter(_PlainLogFormatter())


@contextmanager
def _open_canvas(figure: Figure) -> Iterator[Canvas]:
    with rc_context(RC_PARAMS), warnings.catch_warnings(action="ignore"):
        canvas = _LiteralCanvas(figsize=figure.size, dpi=_DPI, layout="constrained")
        FigureCanvasAgg(canvas)
        figure.draw(canvas)
        for axes in canvas.axes:
            axes.title.set_text(append_unit(axes.get_title(), figure.units))
            for axis in (axes.xaxis, axes.yaxis):
                _label_log_axis(axis)
                axis.label.set_text(append_unit(axis.label.get_text(), figure.units))
        yield canvas


def render_figure(figure: Figure, path: Path) -> None:
    with _open_canvas(figure) as canvas:
        # Unlike savefig, this draws the figure only once.
        FigureCanvasAgg(canvas).print_png(path, metadata={"Software": None})  # type: ignore[no-untyped-call]


def build_figure(figure: Figure) -> Canvas:
    with _open_canvas(figure) as canvas:
        canvas.draw_without_rendering()  # ticks take their style when they are first drawn
        return canvas


def load_figure(path: Path) -> Canvas:
    """Return a figure that shows a stored PNG file, pixel for pixel."""
    from matplotlib.image import imread

    image = imread(path)
    canvas = _LiteralCanvas(figsize=(image.shape[1] / _DPI, image.shape[0] / _DPI), dpi=_DPI)
    FigureCanvasAgg(canvas)
    axes = canvas.add_axes((0, 0, 1, 1))
    axes.imshow(image)
    axes.set_axis_off()
    return canvas
