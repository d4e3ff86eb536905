from math import factorial

import numpy as np
import pytest

from numeth_cli.errors import SpecError


@pytest.fixture
def run_perm(run_spec):
    return lambda verb, **keys: run_spec({"study": f"perm {verb}", **keys})


def test_decompose_gives_every_form(run_spec):
    result = run_spec(
        {"study": "perm decompose", "permutation": "(2 1 4)(3,5)", "degree": 6}, report=True
    )
    assert result["cycles"] == [[1, 4, 2], [3, 5]]
    assert result["transpositions"] == [[1, 4], [4, 2], [3, 5]]
    assert (result["cycle_type"], result["sign"], result["order"]) == ([3, 2, 1], -1, 6)
    assert result["inverse"] == [2, 4, 5, 1, 3, 6]
    assert np.argmax(result["matrix"], axis=0).tolist() == [3, 0, 4, 1, 2, 5]
    assert "right to left" in result["convention"]
    assert "only the parity" in (result.directory / "summary.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["cycles.txt", "transpositions.txt", "permutation.csv"])
def test_large_result_round_trips_through_files(run_perm, write, name):
    images = np.random.default_rng(0).permutation(3000) + 1
    first = run_perm("decompose", file=str(write("p.txt", "\n".join(map(str, images)))))
    assert (first.directory / "result.json").stat().st_size < 2000
    again = run_perm("decompose", file=str(first.directory / name), degree=3000)
    table = np.loadtxt(again.directory / "permutation.csv", delimiter=",", skiprows=1)
    assert (table[:, 1] == images).all()


def test_compose_raises_the_product_to_a_power(run_perm):
    result = run_perm("compose", permutations=["(1,2)", [1, 3, 2]], power=-1, matrices=True)
    assert result["cycles"] == [[1, 3, 2]]
    assert result["homomorphism.product"] == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("n", [1, 2, 3, 4, 9, 10])
def test_orders_of_named_groups(run_perm, n):
    orders = {"S": factorial(n), "A_": max(factorial(n) // 2, 1), "C": n, "D": 2 * n}
    assert {family: run_perm("group", named=f"{family}{n}")["order"] for family in orders} == orders


def test_conjugacy_classes_of_a5(run_perm):
    result = run_perm("group", named="A5", contains=["(1,2,3)(7)", "(1,2)", "(1,2)(5,6)"])
    assert sorted(entry["size"] for entry in result["conjugacy_classes"]) == [1, 12, 12, 15, 20]
    assert (result["contains"], result["even"], result["abelian"]) == (
        [True, False, False],
        True,
        False,
    )


def test_an_order_too_long_for_json_is_in_a_file(run_perm):
    result = run_perm("group", named="S2000")
    assert result["order"] is None
    assert len((result.directory / "order.txt").read_text().strip()) == 5736


def test_cayley_table_round_trips(run_perm):
    table = run_perm("group", named="S3")["cayley_table"]
    result = run_perm("group", table=table)
    assert (result["order"], result["degree"], result["abelian"]) == (6, 6, False)


@pytest.mark.parametrize(
    ("kind", "dimension", "faithful", "norm"),
    [
        ("natural", 4, True, 2),
        ("sign", 1, False, 1),
        ("standard", 3, True, 1),
        ("regular", 24, True, 24),
    ],
)
def test_the_representations_of_s4(run_perm, kind, dimension, faithful, norm):
    result = run_perm("represent", named="S4", representation=kind)
    assert (result["dimension"], result["faithful"], result["character_norm"]) == (
        dimension,
        faithful,
        norm,
    )
    s, t, st = (np.array(result[f"matrices.{g}.real"]) for g in ("(1,2)", "(2,3)", "(1,2,3)"))
    assert (s @ t == st).all()


def test_a_rotation_is_reducible_over_the_complex_numbers(run_perm):
    result = run_perm("represent", named="C4", matrices=[[[0, -1], [1, 0]]])
    assert (result["faithful"], result["irreducible"]) == (True, False)
    assert run_perm("represent", named="C4", matrices=[[["1i"]]])["character.(1,4,3,2).imag"] == -1


LOOP = [[0, 1, 2, 3, 4], [1, 0, 3, 4, 2], [2, 4, 0, 1, 3], [3, 2, 4, 0, 1], [4, 3, 1, 2, 0]]


@pytest.mark.parametrize(
    ("verb", "keys", "message"),
    [
        ("decompose", {"permutation": "(1,5)", "degree": 3}, "largest point, 5"),
        ("decompose", {}, "exactly one of"),
        ("group", {"generators": ["(1", "2)"]}, "quote each cycle"),
        ("group", {"named": "Q8"}, "not a group name"),
        ("group", {"named": "C20000"}, "at most 10,000 points"),
        ("group", {"table": LOOP}, "not a group.*differs from"),
        ("represent", {"named": "S12"}, "more than 50,000 elements"),
        ("represent", {"named": "S6", "representation": "regular"}, "exceeds? the limit"),
        ("represent", {"named": "C3", "matrices": [[[-1]]]}, r"homomorphism.*g1\^3 = e"),
        ("represent", {"named": "C3", "matrices": [[["-0.5+0.866i"]]]}, "exact entries"),
        ("represent", {"named": "S3", "matrices": [[[1]]]}, "one matrix for each"),
    ],
)
def test_invalid_specs_are_rejected(run_perm, verb, keys, message):
    with pytest.raises(SpecError, match=message):
        run_perm(verb, **keys)
