import numpy as np
import pytest

from numeth_cli.results import Figure
from numeth_cli.runs.reports import drawing


@pytest.mark.parametrize("label", ["$a_$", r"$\frac$ \$", "_hidden"])
def test_labels_are_drawn_literally(tmp_path, label):
    drawn = []

    def draw_labels(canvas):
        axes = canvas.subplots()
        axes.semilogy([0, 1], [1e-3, 10], label=label)
        axes.errorbar([0], [1], [0.1])
        axes.set_xticks([0], [label])
        axes.set(xlabel=label)
        drawn.extend([axes, axes.legend(title=label), canvas.legend()])

    drawing.render_figure(Figure("labels", "Labels", draw_labels), tmp_path / "labels.png")
    axes, *legends = drawn
    for legend in legends:
        assert [text.get_text().lstrip("\u200b") for text in legend.get_texts()] == [label]
    for text in (axes.xaxis.label, *axes.get_xticklabels()):
        assert (text.get_text(), text.get_parse_math()) == (label, False)
    assert "10⁻³" in [text.get_text() for text in axes.get_yticklabels()]


def test_main_effect_lines_omit_centre_points(run_spec, monkeypatch):
    canvases = {}

    def record_canvas(recipe, path):
        recipe.draw(canvases.setdefault(recipe.name, drawing.Canvas()))
        path.write_bytes(b"")

    monkeypatch.setattr(drawing, "render_figure", record_canvas)
    spec = {
        "study": "doe design",
        "inputs": {name: {"low": -1, "high": 1} for name in "ab"},
        "model": {"expression": {"y": "a - 5*b**2"}},
        "design": {"method": "full_factorial", "levels": 2, "center_points": 3},
    }
    run_spec(spec, report=True)
    line, centre = (container[0] for container in canvases["main-effects"].axes[0].containers)
    assert np.asarray(line.get_ydata(), dtype=float) == pytest.approx([-6, -4])
    assert (centre.get_linestyle(), centre.get_ydata()[0]) == ("None", pytest.approx(0))
