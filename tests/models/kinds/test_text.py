"""Template rendering and output parsing for command models."""

import re
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numeth_cli.models.kinds.command import matching
from numeth_cli.models.kinds.command.dakota import DakotaProtocol
from numeth_cli.models.kinds.command.output_parsers import parse_number, parse_positional_numbers
from numeth_cli.models.kinds.command.sources import OutputReader
from numeth_cli.models.kinds.command.templates import Template
from numeth_cli.models.model import EvaluationError


def read_output(text, pattern, *, every_match=False):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(text.encode())
        return OutputReader(None, pattern, None, every_match).read(file.fileno())


@pytest.mark.parametrize(
    ("word", "value"),
    [("1.5D+03", 1500), ("3.14-114", 3.14e-114), ("-.5", -0.5), ("2.", 2), ("1.0q2", 100)],
)
def test_fortran_numbers(word, value):
    assert parse_number(word) == value


@pytest.mark.parametrize("text", ["********", "1.5kg", "1-100", "1,5", "1 2", "step 3", ""])
def test_ambiguous_output_is_a_failure(text):
    with pytest.raises(EvaluationError):
        parse_positional_numbers(text, (1,))


def test_numbers_are_the_whole_output_or_its_last_line():
    assert parse_positional_numbers("1\n2\n", (2,)) == [1, 2]
    assert parse_positional_numbers("iteration 1 of 9\n3, 4\n", (2,)) == [3, 4]


def test_adjacent_fixed_width_fields_are_parsed():
    line = "0.15000E+01-0.15000E+02-0.15000-119-100.25-.5"
    assert parse_positional_numbers(line, (5,)) == [1.5, -15, -0.15e-119, -100.25, -0.5]


def test_a_pattern_takes_its_last_match_or_all():
    text = "T = 1.0\nT = 2.5D1\n"
    assert read_output(text, r"T = (\S+)") == 25
    assert read_output(text, r"T = (\S+)", every_match=True) == [1, 25]


@pytest.mark.parametrize("text", ["T = 1.5E+03", "T = -1.5"])
def test_partial_number_match_is_a_failure(text):
    with pytest.raises(EvaluationError, match="only a part"):
        read_output(text, r"T = -?([0-9.]+)")


@settings(derandomize=True, max_examples=300)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_value_round_trips_through_template_and_parser(x):
    assert parse_number(Template("{x}", ["x"]).render_text({"x": x})) == x


def test_formats_vectors_and_literal_braces():
    template = Template('{x:12.5e}|{v}|{v[1]}|{{x}}|{"a": {"b": {n}}}', ["x", "v", "n"])
    text = template.render_text({"x": 1500.0, "v": np.array([1.0, 2.5]), "n": 3})
    assert text == ' 1.50000e+03|1.0 2.5|2.5|{x}|{"a": {"b": 3}}'


def test_a_value_may_not_overflow_a_fixed_field():
    with pytest.raises(EvaluationError, match="overflows"):
        Template("{x:5.2f}", ["x"]).render_text({"x": 1234.5})


def test_dakota_results():
    protocol = DakotaProtocol("in", "out", [], {"a": None, "b": None})
    assert protocol.parse_results("1.5D+03 a\n2\n") == [1500, 2]
    assert protocol.parse_results("1 a[mm]\n2 b[MPa]\n[ 3 4 ]") == [1, 2]
    assert protocol.parse_results('{"functions": {"b": 2, "a[mm]": "1"}}') == [1, 2]
    for text in (
        "FAIL",
        "1 a",
        "1 b 2 a",
        "1 b[mm] 2 a[mm]",
        '{"fail": true}',
        '{"functions": {}}',
    ):
        with pytest.raises(EvaluationError):
            protocol.parse_results(text)


READERS = [
    lambda text: parse_positional_numbers(text, (2,)),
    lambda text: read_output(text, r"=(.*)"),
    lambda text: read_output(text, None),
    lambda text: DakotaProtocol("in", "out", [], {"a": None}).parse_results(text),
]


@settings(derandomize=True, max_examples=500)
@given(st.text(st.sampled_from("019.,;+-eD*= \n[an\x00٣"), max_size=20), st.sampled_from(READERS))
def test_any_output_gives_numbers_or_a_clear_failure(text, read):
    try:
        assert np.asarray(read(text)).dtype == float
    except EvaluationError as error:
        assert str(error)


@pytest.mark.parametrize(
    "value",
    [
        "NaN",
        "   NaN",
        "-nan(ind)",
        "+Infinity",
        "inf",
        "*******",
        "1.#QNAN",
        "1.#INF",
        "NA",
        "-2.5",
    ],
)
@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("Y = {}", r"Y = ([\d.]+)"),
        ("step 3: Y = {} mm", r"(?<=Y = )\d+\.\d+(?= mm)"),
        ("Y = {} at node 7", r"Y =.*? (\d[\d.]*)"),
    ],
)
def test_an_invalid_last_iterate_never_yields_an_earlier_one(line, pattern, value):
    valid, invalid = line.format(1.5) + "\n", line.format(value) + "\n"
    assert read_output(invalid + valid, pattern) == 1.5
    if "node" in line and value == "-2.5":
        return  # this pattern does match that line, at its node number
    with pytest.raises(EvaluationError):
        read_output(valid + invalid, pattern)
    with pytest.raises(EvaluationError):
        read_output(invalid + valid, pattern, every_match=True)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("r 1.0E-03 Y  1.5\nr     NaN Y*****\n", r"r \d\.\dE-\d+ Y +(\d+\.\d+)"),
        ("TIP\n 1.5\nTIP\n NaN\n", r"TIP\s+([\d.]+)"),
        ("U = 1.0 NaN 2.0\n", r"U = ([\d. ]+)"),
        ("1.5\nnan\n", r"^([\d.]+)$"),
    ],
)
def test_non_finite_fields_are_found_in_any_layout(text, pattern):
    with pytest.raises(EvaluationError, match="not finite"):
        read_output(text, pattern)


def test_other_records_may_hold_non_finite_values():
    text = "NODE 5 U 1.5\nNODE 6 U NaN\nNODE 7 U -2\nINFO: bound inf\n*** NODE 5 U ***\n"
    assert read_output(text, r"NODE 5 U ([\d.]+)") == 1.5


@pytest.mark.parametrize(
    "pattern",
    [r"^T = (\S+)$", r"STEP \d+\n(?:.*\n){2}T = (\S+)", r"(?s)STEP 3\n.*?STEP 90\n.*?T = (\S+)"],
)
def test_chunked_search_equals_a_search_of_the_whole_text(monkeypatch, pattern):
    monkeypatch.setattr(matching, "CHUNK_LENGTH", 100)
    text = "".join(f"STEP {i}\n{'x' * (i % 17)}\n\nT = {i}.5\n" for i in range(200))
    expected = [float(word) for word in re.findall(pattern, text, re.MULTILINE)]
    assert read_output(text.replace("\n", "\r\n"), pattern, every_match=True) == expected
    assert read_output(text, pattern) == expected[-1]


def test_a_placeholder_may_name_any_input():
    template = Template("{Temp (C)} {`Temp (C)`:.2f} {a b}", ["Temp (C)"])
    assert template.render_text({"Temp (C)": 1.5}) == "1.5 1.50 {a b}"
