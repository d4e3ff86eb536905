"""Titles, units, the basis of an answer, and terminal layout."""

import json
import threading
from dataclasses import replace

import pytest

from numeth_cli.cli.layout import layout_table
from numeth_cli.errors import SpecError
from numeth_cli.results import Figure
from numeth_cli.runs.reports import drawing, renderer
from numeth_cli.runs.reports.units import append_unit, insert_units
from numeth_cli.runs.reports.warning_groups import group_warnings

SPEC = {
    "study": "mc run",
    "title": "<b>Spring</b> *A*",
    "description": "First <script>.\n\n# Second",
    "inputs": {
        "x": {"dist": "normal", "mean": 2, "std": 0.5, "unit": "mm"},
        "w": {"dist": "t", "df": 9, "unit": "<i>"},
        "k": 3,
    },
    "model": {"expression": {"force": "k*x + w"}, "units": {"force": "N"}},
    "correlation": {"spearman": [["x", "w", 0.5]]},
    "units": {"k": "N/mm"},
    "samples": 200,
    "seed": 1,
}
UNITS = {"x": "m", "mass": "kg", "T (C)": "C"}


def test_report_has_title_units_inputs_and_basis(run_spec):
    outcome = run_spec(SPEC, report=True)
    page, html = outcome.page, (outcome.directory / "report.html").read_text()
    assert page.basis == [
        "Model: force = k*x + w.",
        "Evaluations: 200.",
        "Error sources: sampling.",
    ]
    assert page.headline[0].count(" N") == 2
    assert [row[:3] for row in page.tables[-1].rows] == [
        ["x", "mm", "normal: mean 2, std 0.5"],
        ["w", "<i>", "t: df 9"],
        ["k", "N/mm", "constant 3"],
    ]
    assert page.tables[-1].note == "Dependence: x and w, spearman correlation 0.5."
    assert "<h1>&lt;b&gt;Spring&lt;/b&gt; *A*</h1>" in html
    assert "<script>" not in html
    assert "<i>" not in html
    assert "\n\\# Second" in (outcome.directory / "summary.md").read_text()
    assert outcome.get_figure("convergence").axes[0].get_ylabel() == "Mean of force (N)"


def test_units_keep_a_run_reusable_and_must_name_a_quantity(run_spec):
    model = {"command": "echo {x}", "outputs": "y"}
    spec = {"study": "mc run", "inputs": {"x": {"low": 0, "high": 1}}, "samples": 3}
    first = run_spec(spec | {"model": model})
    spec |= {"inputs": {"x": {"low": 0, "high": 1, "unit": "m"}}, "reuse": str(first.directory)}
    second = run_spec(spec | {"model": model | {"units": {"y": "m"}}})
    assert second.notices[0].startswith("Reused 3 of 3")
    with pytest.raises(SpecError, match=r"model\.units\.yy"):
        run_spec(spec | {"model": model | {"units": {"yy": "m"}}})


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("x[2]", "x[2] (m)"),
        ("fitted mass", "fitted mass (kg)"),
        ("T (C)", "T (C)"),
        ("share of the variance of mass", "share of the variance of mass"),
        ("x (normal score)", "x (normal score)"),
        ("log(x)", "log(x)"),
    ],
)
def test_label_has_a_unit_only_if_its_values_do(label, expected):
    assert append_unit(label, UNITS) == expected


@pytest.mark.parametrize(
    "sentence",
    [
        "The minimum of mass is 19.8{ kg}, at x = 1.2e-3 ± 4e-5{ m}, y = 2.",
        "mass has mean 12,000 ± 30{ kg} and standard deviation 5.0{ kg}.",
        "x = 0.5, 0.9{ m}; biomass = 3.",
        "The minimum of 2 * mass is 4, where y / x = 3 and x = 2*y.",
        "mass varies by 44%, and x = 50%.",
    ],
)
def test_sentence_has_a_unit_after_each_value_of_a_quantity(sentence):
    plain = sentence.replace("{ kg}", "").replace("{ m}", "")
    assert insert_units(plain, UNITS) == sentence.replace("{", "").replace("}", "")


def test_similar_warnings_are_grouped():
    similar = [f"The tail of y[{i}] is heavy: {i + 1}% of the samples dominate." for i in range(4)]
    first, other = group_warnings([*similar[:2], "2 of 9 evaluations failed.", *similar[2:]])
    assert first == f"{similar[0]} result.json has 3 similar warnings, for y[1], y[2] and y[3]."
    assert other == "2 of 9 evaluations failed."
    assert group_warnings(similar[:2]) == similar[:2]


def test_wide_table_is_split_without_breaking_a_number():
    cells = [f"-0.123{i} ± 0.0021" for i in range(7)]
    lines = list(layout_table(["t", *"abcdefg"], [["2.004", *cells]], [True] * 8, 80))
    assert max(map(len, lines)) <= 80
    assert all(any(cell in line and "2.004" in line for line in lines) for cell in cells)


@pytest.mark.parametrize("limits", [(12, 80), (1.01, 1.02), (3, 250), (2e-9, 9e-8), (1, 1e9)])
def test_logarithmic_axis_has_at_least_two_numbers(limits):
    recipe = Figure("a", "A", lambda canvas: canvas.subplots().set(xscale="log", xlim=limits))
    labels = drawing.build_figure(recipe).axes[0].get_xticklabels()
    texts = {each.get_text() for each in labels if limits[0] <= each.get_position()[0] <= limits[1]}
    assert len(texts - {""}) >= 2


def test_renderer_draws_the_same_image_and_skips_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(renderer, "get_core_count", lambda: 2)
    good = Figure("a", "A", lambda canvas: canvas.subplots().set(xlabel="x"), units=UNITS)
    surface = replace(good, draw=lambda canvas: canvas.add_subplot(projection="3d"))
    renderer.start_renderer()
    paths = renderer.render_in_subprocess([good, replace(good, draw=json.loads), surface], tmp_path)
    drawing.render_figure(good, tmp_path / "expected.png")
    assert list(paths) == [0, 2]
    assert paths[0].read_bytes() == (tmp_path / "expected.png").read_bytes()


def test_renderer_skips_a_recipe_that_cannot_be_pickled(tmp_path, monkeypatch):
    monkeypatch.setattr(renderer, "_idle_renderers", [object()])
    assert (
        renderer.render_in_subprocess([Figure("a", "A", threading.Lock().acquire)], tmp_path) == {}
    )
