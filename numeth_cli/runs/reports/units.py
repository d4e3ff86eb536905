"""Units beside the names and values in a study's text. Nothing is converted.

Only the wordings below get a unit, since in them the number has that of the named quantity.
"""

import re
from collections.abc import Mapping

from numeth_cli.names import strip_index

type Units = Mapping[str, str]  # by the name of an input, an output or a data column

NUMBER_PATTERN = r"[-+]?(?>\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)"
# The headers of columns that name the quantity whose values fill the row.
QUANTITY_HEADERS = ("", "Input", "Output", "output", "Parameter", "variable", "response")
_LABEL_PATTERN = re.compile(
    r"(?:(?:mean|std|residuals|tolerance bounds) of|effects on|change in"
    r"|mean|fitted|predicted|true|measured|best|output|curve) (?P<name>.+?)"
    r"(?: so far| per standard deviation of the input| per unit of the input's range)?"
    r"|(?P<subject>.+?)(?: less its predicted mean|; predicted is dashed|, \w+ is better)",
    re.IGNORECASE,
)
_SENTENCE_PATTERNS = (
    r"{name} (?:=|was|converges to|has mean) {value}",
    r"{name} has mean {value}.* and standard deviation {value}",
    r"(?:minimum|maximum) of {name} (?:within the bounds )?is {value}",
    r"curve {name} .* has mean {value}",
    r"curve {name} .* and standard deviation {value}",
)
_ESTIMATE_PATTERN = rf"{NUMBER_PATTERN}(?: ± {NUMBER_PATTERN})?+"
_VALUE_PATTERN = rf"{_ESTIMATE_PATTERN}(?:, {_ESTIMATE_PATTERN}(?=[,;.]))*+(?![\w%*/^])"


def get_unit(name: str, units: Units) -> str:
    """Return the unit of `name`, or "". An element of a vector has that of the vector."""
    return units.get(name) or units.get(strip_index(name), "")


def append_unit(label: str, units: Units) -> str:
    """Return `flow (m³/s)` for `flow`, and likewise for a label such as `Mean of flow`."""
    unit = get_unit(label, units)
    if not unit and (match := _LABEL_PATTERN.fullmatch(label)):
        unit = get_unit(match["name"] or match["subject"], units)
    return f"{label} ({unit})" if unit and f"({unit})" not in label else label


def insert_units(sentence: str, units: Units) -> str:
    """Return `k = 2.0 ± 0.1 N/m` for `k = 2.0 ± 0.1`, and likewise for the other wordings."""
    names = sorted((name for name in units if units[name] and name in sentence), key=len)
    if not names:
        return sentence
    # A name after an operator is part of a formula, which has another unit.
    name_pattern = r"(?<![^\s])(?<![-+*/^] )(?P<name>{})(?:\[\d+\])?".format(
        "|".join(map(re.escape, reversed(names)))
    )
    insertions = {
        match.end(): units[match["name"]]
        for pattern in _SENTENCE_PATTERNS
        for match in re.finditer(pattern.format(name=name_pattern, value=_VALUE_PATTERN), sentence)
    }
    for index in sorted(insertions, reverse=True):
        sentence = f"{sentence[:index]} {insertions[index]}{sentence[index:]}"
    return sentence
