import csv
import json
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, qmc

from numeth_cli.errors import SpecError


def build_cube_inputs(count):
    return {name: {"low": -1, "high": 1} for name in "ABCDEFGHJKLM"[:count]}


def read_columns(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return {name: [row[name] for row in rows] for name in rows[0]}


def stack_columns(table, names):
    return np.array([table[name] for name in names], dtype=float).T


def build_quadratic_model_matrix(x):
    return np.array([a * b for a, b in combinations_with_replacement([np.ones(len(x)), *x.T], 2)]).T


@pytest.fixture
def run_design(run_spec):
    def run_design(inputs, seed=1, **design):
        run = run_spec({"study": "doe design", "seed": seed, "inputs": inputs, "design": design})
        return run, read_columns(run.directory / "design.csv")

    return run_design


MIXED = {
    "a": {"low": 0.1, "high": 0.7},
    "b": {"low": 1e-3, "high": 10, "scale": "log"},
    "n": {"low": 1, "high": 9, "integer": True},
    "tool": {"levels": ["new", "used"]},
    "g": 9.81,
}


@pytest.mark.parametrize(
    "design",
    [
        *({"method": method, "runs": 24} for method in ("random", "sobol", "halton", "lhs")),
        *({"method": method} for method in ("parameter_study", "one_at_a_time", "full_factorial")),
        *({"method": method} for method in ("plackett_burman", "orthogonal_array", "box_behnken")),
        *({"method": method} for method in ("central_composite", "definitive_screening")),
        {"method": "d_optimal", "degree": 1},
        {"method": "fractional_factorial", "runs": 8, "center_points": 2, "replicates": 2},
    ],
    ids=lambda design: design["method"],
)
def test_every_design_stays_within_bounds_in_natural_units(run_design, design):
    run, table = run_design(MIXED, **design)
    assert list(table) == list(MIXED)
    assert len(table["a"]) == run["runs"]
    x = stack_columns(table, "abn")
    assert ((x >= [0.1, 1e-3, 1]) & (x <= [0.7, 10, 9])).all()
    assert all(value.isdigit() for value in table["n"])
    assert set(table["tool"]) == {"new", "used"}


def test_a_hypercube_stratifies_each_distribution_and_reports_its_own_measures(run_design):
    inputs = {"a": {"dist": "normal", "mean": 2, "std": 3}, "b": MIXED["b"]}
    run, table = run_design(inputs, method="lhs", runs=25)
    a, b = stack_columns(table, "ab").T
    unit = np.c_[norm.cdf(a, 2, 3), (np.log10(b) + 3) / 4]
    assert pytest.approx(np.tile((np.arange(25) + 0.5) / 25, (2, 1))) == np.sort(unit, axis=0).T
    assert run["discrepancy"] == pytest.approx(qmc.discrepancy(unit))


@pytest.mark.parametrize("method", ["lhs", "sobol", "halton", "random"])
def test_extending_keeps_the_earlier_runs_and_adds_new_ones(run_design, method):
    first, old = run_design(build_cube_inputs(3), method=method, runs=16)
    _, new = run_design(
        build_cube_inputs(3), method=method, runs=16, extend=str(first.directory / "design.csv")
    )
    x = stack_columns(new, "ABC")
    assert np.array_equal(x[:16], stack_columns(old, "ABC"))
    assert len(np.unique(x, axis=0)) == 32
    if method in ("lhs", "sobol"):
        assert sorted(np.floor(16 * (x[:, 0] + 1) + 1e-9)) == list(range(32))


def test_an_extended_sheet_keeps_the_results_so_far(run_cli, write, tmp_path):
    write("old.csv", "A,B,y\n0.1,0.2,5\n0.7,-0.9,\n-0.5,0.5,7\n")
    design = {"method": "lhs", "runs": 2, "extend": "old.csv"}
    spec = write("more.yaml", json.dumps({"inputs": build_cube_inputs(2), "design": design}))
    run_cli("doe", "design", spec, "--sheet", "new.csv", "--no-report")
    assert [cell and float(cell) for cell in read_columns(tmp_path / "new.csv")["y"]] == [
        5,
        "",
        7,
        "",
        "",
    ]


def test_another_seeds_sobol_points_cannot_be_continued(run_design):
    first, _ = run_design(build_cube_inputs(2), method="sobol", runs=8)
    with pytest.raises(SpecError, match="seed"):
        run_design(
            build_cube_inputs(2),
            seed=2,
            method="sobol",
            runs=8,
            extend=str(first.directory / "design.csv"),
        )


def test_sweeps_change_one_factor_at_a_time(run_design):
    star = stack_columns(
        run_design(build_cube_inputs(3), method="parameter_study", levels=3, baseline={"B": 1})[1],
        "ABC",
    )
    assert star[0].tolist() == [0, 1, 0]
    assert (star[1:] != star[0]).sum(axis=1).tolist() == [1] * 6
    path = stack_columns(run_design(build_cube_inputs(3), method="one_at_a_time")[1], "ABC")
    assert np.array_equal(np.diff(path, axis=0), 2 * np.eye(3))


def test_generators_give_their_fraction_and_its_aliases(run_design):
    run, table = run_design(
        build_cube_inputs(5), method="fractional_factorial", generators={"D": "A*B", "E": "-AC"}
    )
    a, b, c, d, e = stack_columns(table, "ABCDE").T
    assert np.array_equal([d, e], [a * b, -a * c])
    assert run["generators"] == {"D": "A*B", "E": "-A*C"}
    assert run["word_lengths"] == {"3": 2, "4": 1, "5": 0}
    assert run["aliases"]["A"] == ["B*D", "-C*E"]


@pytest.mark.parametrize("k", [2, 3, 4, 5, 6, 8])
def test_a_rotatable_design_predicts_equally_well_in_every_direction(run_design, k):
    run, table = run_design(build_cube_inputs(k), method="central_composite", type="circumscribed")
    model = build_quadratic_model_matrix(stack_columns(table, build_cube_inputs(k)))
    directions = np.random.default_rng(k).standard_normal((10, k))
    at = build_quadratic_model_matrix(directions / np.linalg.norm(directions, axis=1)[:, None])
    assert np.ptp(np.sum(at @ np.linalg.inv(model.T @ model) * at, axis=1)) < 1e-10
    assert run["rotatable"]
    assert run["alpha"] == pytest.approx((run["runs"] - 2 * k - 4) ** 0.25)


@pytest.mark.parametrize(("k", "centers"), [(2, 1), (2, 5), (3, 4), (5, 6), (7, 2)])
def test_an_orthogonal_design_has_uncorrelated_squares(run_design, k, centers):
    _, table = run_design(
        build_cube_inputs(k), method="central_composite", alpha="orthogonal", center_points=centers
    )
    assert np.corrcoef(stack_columns(table, build_cube_inputs(k)).T ** 2) == pytest.approx(
        np.eye(k), abs=1e-10
    )


@pytest.mark.parametrize(
    ("k", "design"),
    [
        (2, {"method": "central_composite", "blocks": 2, "center_points": 5}),
        (3, {"method": "central_composite", "blocks": 3, "center_points": 6}),
        (4, {"method": "box_behnken", "blocks": 3}),
        (5, {"method": "full_factorial", "blocks": 4}),
        (3, {"method": "full_factorial", "blocks": 4, "replicates": 2}),
        (2, {"method": "full_factorial", "levels": 3, "blocks": 2, "replicates": 2}),
    ],
)
def test_blocks_are_orthogonal_to_a_quadratic(run_design, k, design):
    _, table = run_design(build_cube_inputs(k), **design)
    model, blocks = (
        build_quadratic_model_matrix(stack_columns(table, build_cube_inputs(k))),
        np.array(table["block"], dtype=int),
    )
    assert (np.diff(blocks) >= 0).all()
    for block in range(1, design["blocks"] + 1):
        assert model[blocks == block].mean(axis=0) == pytest.approx(model.mean(axis=0), abs=1e-10)


def test_effects_confounded_with_blocks_are_reported(run_design):
    run, _ = run_design(build_cube_inputs(3), method="full_factorial", blocks=4)
    assert run["blocks"]["confounded"] == {"A*B": 1, "A*C": 1, "B*C": 1}
    assert "A*B" in run["warnings"][0]


def test_three_blocks_confound_no_two_factor_interaction_in_3x3x3(run_design):
    inputs = {name: {"levels": ["p", "q", "r"]} for name in "ABC"}
    _, table = run_design(inputs, method="full_factorial", blocks=3)
    for a, b in ("AB", "AC", "BC"):
        assert len(set(zip(table[a], table[b], table["block"], strict=True))) == 27


def test_labels_at_the_centre_are_spread_over_the_blocks(run_design):
    inputs = build_cube_inputs(2) | {"tool": {"levels": ["new", "used"]}}
    run, _ = run_design(inputs, method="central_composite", blocks=2)
    assert run["blocks"]["confounded"] == {}


def test_optimal_design_counts_block_terms(run_design):
    with pytest.raises(SpecError, match="13 terms, counting the blocks"):
        run_design(build_cube_inputs(3), method="d_optimal", runs=12, blocks=4)


def test_a_narrow_range_far_from_zero_keeps_its_strata(run_design):
    _, table = run_design({"a": {"low": 1e12, "high": 1e12 + 1}}, method="lhs", runs=100)
    assert sorted((stack_columns(table, "a")[:, 0] - 1e12) // 0.01) == list(range(100))


def test_the_seed_shuffles_the_order_and_not_the_runs(run_design):
    first, second = (
        stack_columns(run_design(build_cube_inputs(4), s, method="full_factorial")[1], "ABCD")
        for s in (1, 2)
    )
    assert not np.array_equal(first, second)
    assert np.array_equal(np.unique(first, axis=0), np.unique(second, axis=0))


def test_d_optimal_designs_reach_the_known_optima(run_design):
    _, table = run_design(build_cube_inputs(1), method="d_optimal", degree=3, runs=4)
    assert np.sort(stack_columns(table, "A")[:, 0]) == pytest.approx(
        [-1, -(0.2**0.5), 0.2**0.5, 1], abs=0.006
    )
    run, _ = run_design(build_cube_inputs(7), method="d_optimal", degree=1, runs=8)
    assert run["d_efficiency"] == pytest.approx(1)


def test_d_optimal_runs_find_constrained_vertices(run_design):
    limits = ["A + B <= 0.5", "A - B <= 0.1", "A >= -0.7"]
    _, table = run_design(
        build_cube_inputs(2), method="d_optimal", degree=1, runs=3, constraints=limits
    )
    a, b = stack_columns(table, "AB").T
    assert ((a + b <= 0.5 + 1e-12) & (a - b <= 0.1 + 1e-12) & (a >= -0.7)).all()
    assert abs(np.linalg.det([np.ones(3), a, b])) == pytest.approx(1.8)


def test_d_optimal_runs_find_the_vertices_of_a_thin_simplex(run_design):
    inputs = {"x": {"low": 0, "high": 1, "size": 9}}
    _, table = run_design(inputs, method="d_optimal", degree=1, runs=10, constraints="sum(x) <= 1")
    x = stack_columns(table, list(table))
    assert abs(np.linalg.det(np.c_[np.ones(10), x])) == pytest.approx(1)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"method": "lhs"}, "runs"),
        ({"method": "latin", "runs": 5}, "not a choice"),
        ({"method": "sobol", "runs": 5, "criterion": "maximin"}, "criterion"),
        ({"method": "fractional_factorial", "runs": 12}, "power of two"),
        ({"method": "fractional_factorial", "runs": 8, "resolution": 4}, "resolution 3"),
        ({"method": "fractional_factorial", "generators": {"D": "AB", "E": "AB"}}, "resolution 2"),
        ({"method": "full_factorial", "levels": 10_000}, "memory"),
        ({"method": "full_factorial", "levels": {"Z": 3}}, "not an input"),
        ({"method": "orthogonal_array", "runs": 6}, "smallest has 8"),
        ({"method": "d_optimal", "runs": 10}, "21 terms"),
        ({"method": "d_optimal", "constraints": "A + B > 3"}, "no setting"),
        ({"method": "central_composite", "type": "face_centered", "alpha": 2}, "alpha 1"),
    ],
)
def test_impossible_designs_are_rejected(run_design, design, message):
    with pytest.raises(SpecError, match=message):
        run_design(build_cube_inputs(5), **design)


def test_a_workbook_is_filled_in_sorted_and_read_back(run_spec, run_cli, write, tmp_path):
    inputs = build_cube_inputs(2) | {"coat": {"levels": ["-", "+"]}}
    spec = {"inputs": inputs, "design": {"method": "full_factorial"}, "response": "wear"}
    spec_path = write("plan.yaml", json.dumps(spec))
    run_cli("doe", "design", spec_path, "--sheet", "lab.xlsx", "--no-report")
    table = pd.read_excel(tmp_path / "lab.xlsx").sort_values("A")
    table["wear"] = 3 * table.A + (table.coat == "+")
    table.assign(notes="fine").to_excel(tmp_path / "lab.xlsx", index=False)
    run = run_spec("{study: doe analyze, include: plan.yaml, design: null, data: lab.xlsx}")
    assert [run["effects"][name] for name in inputs] == pytest.approx([6, 0, 1])


def test_run_sheet_round_trips_through_analysis(run_spec, run_cli, write, tmp_path):
    sheet, inputs = tmp_path / "sheet.csv", {name: MIXED[name] for name in ("a", "b", "tool")}
    design = {"method": "full_factorial", "replicates": 2, "blocks": 2}
    spec = {"study": "doe design", "inputs": inputs, "design": design, "response": "wear"}
    run_cli("doe", "design", write("plan.yaml", json.dumps(spec)), "--sheet", sheet, "--no-report")
    table = read_columns(sheet)
    assert list(table) == ["run", "a", "b", "tool", "block", "wear"]
    assert set(table["wear"]) == {""}
    a, b, block = stack_columns(table, ["a", "b", "block"]).T
    table["wear"] = 10 * a + np.log10(b) + 5 * block + (np.array(table["tool"]) == "used")
    rows = [",".join(map(str, row)) for row in zip(*table.values(), strict=True)]
    sheet.write_text("\n".join([",".join(table), *rows]))

    analysis_keys = {"inputs": inputs, "data": str(sheet), "response": "wear"}
    effects = run_spec({"study": "doe analyze", **analysis_keys})["effects"]
    assert [effects[name] for name in inputs] == pytest.approx([6, 4, 1])
    fit = run_spec({"study": "rsm fit", "degree": 1, **analysis_keys})
    assert fit["coefficients"]["log(b)"]["value"] == pytest.approx(1 / np.log(10))
    assert fit["blocks"]["2"]["value"] == pytest.approx(2.5)


@pytest.mark.parametrize(
    "design",
    [
        {"method": "full_factorial", "center_points": 1},
        {"method": "parameter_study"},
        {"method": "central_composite", "type": "face_centered"},
        {"method": "definitive_screening"},
    ],
)
def test_a_model_is_evaluated_and_analysed_in_the_same_run(run_spec, design):
    model = {"expression": {"y": "3*A - B + A^2"}}
    run = run_spec(
        {"study": "doe design", "inputs": build_cube_inputs(4), "design": design, "model": model}
    )
    a, b, y = stack_columns(read_columns(run.directory / "design.csv"), "ABy").T
    assert y == pytest.approx(3 * a - b + a**2)
    assert [run["effects"][name] for name in "ABC"] == pytest.approx([6, -2, 0], abs=1e-12)
