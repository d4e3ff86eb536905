"""Fuzz tests: any input gives a permutation or a SpecError."""

import random

import numpy as np
import pytest

from numeth_cli.errors import SpecError
from numeth_cli.studies.common.permutations.spec import read_permutation
from numeth_cli.studies.perm_decompose.reader import read_permutation_file

VALID = [
    "(1,4,2)(3 5)^-2",
    "[(1,2)(2,3)]^5",
    "[4, 1, 5, 2, 3]",
    "1 2 3 / 2 3 1",
    "[[1, 2, 3], [2, 3, 1]]",
    "0,1,0\n0,0,1\n1,0,0\n",
    "A title\npoint,image\n1,2\n2,3\n3,1\n",
]
MUTATION_TOKENS = [
    *"()[]{},;/^-+.e#'\" \t\r\n\0019x٣²−\ufeff\xa0",
    "",
    "1e99",
    "9" * 30,
    "nan",
    "1.5",
]
ATOMS = [0, 1, 2, 3, -1, 2.0, 2.5, 10**40, float("nan"), True, None, "", "(1,2)", "x", {"a": 1}]


def generate_mutated_text(rng):
    characters = list(rng.choice(VALID))
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(characters))
        characters[start : start + rng.randint(0, 2)] = [rng.choice(MUTATION_TOKENS)]
    return "".join(characters)


def generate_nested_value(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(ATOMS)
    return [generate_nested_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]


def is_parsed(read, *arguments):
    try:
        p = read(*arguments)
    except SpecError as error:
        assert 15 < len(error.message) < 500, arguments
        return False
    assert p.size and (np.sort(p) == np.arange(p.size)).all(), arguments
    return True


@pytest.mark.parametrize(
    "make", [generate_mutated_text, lambda rng: generate_nested_value(rng, rng.randint(1, 3))]
)
def test_fuzzed_spec_value(make):
    rng = random.Random(1)
    assert {is_parsed(read_permutation, make(rng), "permutation") for _ in range(3000)} == {
        True,
        False,
    }


def test_fuzzed_file(tmp_path):
    rng, path, outcomes = random.Random(2), tmp_path / "p.csv", set()
    for i in range(1000):
        path.write_bytes(generate_mutated_text(rng).encode() if i % 10 else rng.randbytes(20))
        outcomes.add(is_parsed(read_permutation_file, path))
    assert outcomes == {True, False}


@pytest.mark.parametrize("piece", ["(", "[", "] ", "],", "^", "(1", "9", "1.", "x", "] ^", " \n"])
def test_a_long_repetition_is_rejected_without_backtracking(piece, tmp_path):
    path = tmp_path / "p.txt"
    for text in (piece * 100_000, f"[{piece * 100_000}]^"):
        path.write_text(text)
        assert not is_parsed(read_permutation, text, "permutation")
        assert not is_parsed(read_permutation_file, path)


@pytest.mark.parametrize(
    "text",
    [
        "Turn of 2024-03-01 (clockwise)\n\n(1,2,3)\n",
        'sep=,\n"0","0","1"\n"1","0","0"\n"0","1","0"\n',
        "0E+00 0E+00 1E+00\n1E+00 0E+00 0E+00\n0E+00 1E+00 0E+00",
        "# images\n2 3 1\n",
        "target\n2\n3\n1\n",
        "Image;Point\n1;3\n2;1\n3;2\n",
        "# image point\n1 3\n2 1\n3 2\n",
    ],
)
def test_common_file_layouts_are_parsed(write, text):
    assert read_permutation_file(write("p.csv", text)).tolist() == [1, 2, 0]


@pytest.mark.parametrize("text", ["point\n1\n2\n3\n", "to,from\n1,3\n2,1\n3,2\n"])
def test_ambiguous_columns_are_rejected(write, text):
    with pytest.raises(SpecError, match="no column 'image'"):
        read_permutation_file(write("p.csv", text))
