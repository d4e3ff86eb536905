import pytest

from numeth_cli.errors import suggest_choices
from numeth_cli.text_format import join_words, pluralize


@pytest.mark.parametrize(
    "typo", ["Max-Runs", "max_rnus", "max_run", "max_runss", "mx_runs", "max_rums", "max_ruins"]
)
def test_misspelling_gets_a_suggestion(typo):
    assert suggest_choices(typo, ["min_runs", "max_runs"]) == "did you mean 'max_runs'?"


@pytest.mark.parametrize(
    "pair",
    ["median mean", "maximize minimize", "sorm form", "q95 q05", "asinh asin", "k_xy k_xz", "y x"],
)
def test_different_word_gets_the_choices(pair):
    name, choice = pair.split()
    assert suggest_choices(name, [choice, "other"]) == f"choose from {choice}, other"


def test_choices_are_complete():
    names = [f"x{i}" for i in range(50)]
    elements = [f"y[{i}]" for i in range(1000)]
    expected = f"choose from {', '.join(names)}, y[0] to y[999]"
    assert suggest_choices("z", names + elements) == expected


def test_lists_and_plurals():
    assert [join_words("abc"[:n]) for n in range(4)] == ["", "a", "a and b", "a, b and c"]
    assert join_words("abcde", limit=2) == "a, b and 3 more"
    assert [pluralize(n, "run") for n in (0, 1, 1200)] == ["0 runs", "1 run", "1,200 runs"]
