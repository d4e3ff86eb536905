"""Parsing of one table cell as a label, or as a number with either decimal mark."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

# Workbooks store numbers as numbers, which no decimal mark can make ambiguous.
Cell = str | float
UNCALCULATED = math.nan  # A formula without a saved result; a workbook holds no other NaN.
SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
# Not a spreadsheet's error value, in any language, nor the #### of a narrow column.
COMMENT_PREFIX = re.compile(r"\s*(?:#(?!N/?[AVD]$|[A-ZÀ-Ý¡/0]+[!?]$|#{2,}$)|%(?!\s*$)|//|!)")

_EXPONENT = r"(?:[eEdD][+-]?\d+)?"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:\d+\{mark}?\d*|\{mark}\d+"
        rf"|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+(?:\{mark}\d*)?)" + _EXPONENT
    )
    for mark, group in ((".", ","), (",", "."))
}
_ACCOUNTING_NEGATIVE = re.compile(r"\([\d.,]+\)|[\d.,]+-")
_LIMIT_PREFIX = re.compile(r"\s*([<≤＜>≥＞])=?(?=\s*[-+−.,]*\d)")
_FORMULA_ESCAPE = re.compile(r"'(?=[=+\-@])")
_MISSING_VALUE = re.compile(
    r"[-+]?(?:n[./]?[ad]|nan|null|none|missing|fail(?:ed)?|err(?:or)?|inf(?:inity)?|tbd|[-–—?]+|#.*)"
)
_UNIT_SYMBOL = (
    r"(?:[pnµμumcdhkMG]?(?:m|g|s|A|K|mol|Hz|N|Pa|J|W|Wh|V|F|Ω|[Oo]hm|S|T|H|[lL]|bar|rad|Nm|M|eV)"
    r"|(?:°|deg ?)[CF]?|C|%|wt%|sec|min|hr?|d|days?|rpm|pp[mb]|psi|ksi|in|ft|lbf?|dB|[-1])"
    r"(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|{_UNIT_SYMBOL}(?:[/*·. ]{_UNIT_SYMBOL}){{0,4}}")


class TableError(ValueError):
    """An invalid table. The message is appended to the file's name."""


def to_number(cell: Cell, mark: str) -> float | None:
    """The finite value of a cell whose decimal mark is `mark`, if it has one."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    text = cell.strip()
    if not text.isascii():
        # Not NFKC, which would read 10² as 102.
        text = re.sub(r"\s", " ", text.replace("−", "-").replace("–", "-"))
    is_percentage = text.endswith("%")
    text = text.removesuffix("%").rstrip()
    if not _NUMBER[mark].fullmatch(text):
        return None
    digits = re.sub(r"[ '’,]" if mark == "." else r"[ '’.]", "", text)
    value = float(digits.replace(",", ".").lower().replace("d", "e"))
    if is_percentage:
        value = float(Decimal(repr(value)).scaleb(-2))  # 1.1/100 is not the float 0.011.
    return value if math.isfinite(value) else None


def split_limit(cell: Cell) -> tuple[Cell, int]:
    """Return a cell without its sign of censoring, and -1 for < or ≤, 1 for > or ≥, or else 0."""
    if isinstance(cell, str) and (match := _LIMIT_PREFIX.match(cell)):
        return cell[match.end() :], -1 if match[1] in "<≤＜" else 1
    return cell, 0


def is_number(cell: Cell) -> bool:
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def is_number_like(cell: Cell) -> bool:
    return is_number(cell) or bool(_ACCOUNTING_NEGATIVE.fullmatch(str(cell).strip()))


def is_value(cell: Cell) -> bool:
    """Whether a cell is a number, a malformed or censored one, or a marker such as n/a."""
    if isinstance(cell, float) or re.match(r"\s*(?:[-+−<>≤≥~=.,]\s?)*\d(?!/[^\W\d])", cell):
        return True
    return is_number_like(cell) or bool(_MISSING_VALUE.fullmatch(normalize_label(cell)))


def is_missing_value(text: str) -> bool:
    """Whether a cell is empty, or a marker such as n/a or failed."""
    return not text.strip() or bool(_MISSING_VALUE.fullmatch(normalize_label(text)))


def is_unit(cell: Cell) -> bool:
    return bool(_UNIT.fullmatch(to_label(cell)))


def is_uncalculated(cell: Cell) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def is_empty(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()


def infer_decimal_marks(cells: Iterable[Cell]) -> set[str]:
    """Return the decimal marks that `cells` require: 0,5 implies a comma, and 1,500 neither."""
    marks: set[str] = set()
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            valid_marks = [mark for mark in ".," if to_number(cell, mark) is not None]
            if len(valid_marks) == 1:
                marks.add(valid_marks[0])
    return marks


def has_thousands_separator(cell: Cell) -> bool:
    """Whether a cell can only be a number with thousands marked, as 1,234.5 or 1.234.567."""
    return isinstance(cell, str) and cell.count(",") + cell.count(".") > 1 and is_number(cell)


def to_label(cell: Cell) -> str:
    """Return a cell's text, without the apostrophe that escapes a spreadsheet formula."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    text = unicodedata.normalize("NFC", cell.strip())
    return text[1:] if _FORMULA_ESCAPE.match(text) else text


def normalize_label(text: str) -> str:
    """The form under which two spellings of a name or label count as one."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
