"""Identify rows that hold statistics of the other rows, such as totals and means."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from numeth_cli.arrays import Indices, Matrix, Vector
from numeth_cli.tables.cells import (
    infer_decimal_marks,
    is_empty,
    is_missing_value,
    is_number,
    is_value,
    normalize_label,
    to_label,
    to_number,
)
from numeth_cli.tables.layout import SAMPLE_ROWS, Row, TableLayout

type Statistic = Callable[[Vector], float]

_TOTAL_PATTERN = (
    r"(?:sub|grand)?[ -]?total[esit]?|sums?|(?:zwischen|gesamt)?summe|(?:ins)?gesamt(?:ergebnis)?"
    r"|somme|totaux|s[ou]mm?a|totaal|razem|celkem|toplam|итого?|всего|сумма"
    r"|合計|合计|总计|總計|小計|小计|합계"
)
_MEAN_PATTERN = (
    r"means?|average|avg|mittelwert|durchschnitt|moyenne|promedio|m[ée]dia|gemiddelde|medelvärde"
    r"|średnia|průměr|ortalama|среднее|平均[值値]?|평균"
)
_DISPERSION_PATTERN = (
    r"std?\.? ?dev(?:\.[sp])?|std|standard (?:deviation|error)|variance|standardabweichung|stabw"
    r"|[ée]cart[ -]type|desviaci[óo]n (?:est[áa]ndar|t[íi]pica)|desvio padr[ãa]o"
    r"|deviazione standard|標準偏差|标准差"
)
# The statistics that the words of a label may denote. A totals row often averages some columns.
_STATISTICS: dict[str, tuple[Statistic, ...]] = {
    rf"{_TOTAL_PATTERN}|overall|all|ergebnis|σ|∑": (np.sum, np.mean),
    rf"{_MEAN_PATTERN}|mw|ø": (np.mean,),
    rf"{_DISPERSION_PATTERN}|sd|s\.d|se|sem|var|σ": (
        np.std,
        np.var,
        lambda x: x.std(ddof=1),
        lambda x: x.var(ddof=1),
        lambda x: x.std(ddof=1) / x.size**0.5,
    ),
    r"min(?:imum)?|m[íi]nimo": (np.min,),
    r"max(?:imum)?|m[áa]ximo": (np.max,),
    r"m[ée]dian[ea]?|50 ?%": (np.median,),
    r"count|anzahl|n": (len,),
    r"range|cv|rsd|q[13]|[27]5 ?%": (),  # Recognised only below another summary.
}
# The other words are also common labels of observations, as in the load cases min and max.
_EXPLICIT_LABEL = re.compile(
    rf"[\W_]*(?:{_TOTAL_PATTERN}|{_MEAN_PATTERN}|{_DISPERSION_PATTERN})(?: ?\(.*\))?[\W_]*"
)
# With fewer rows, a progression such as 0, 1, 2, 3 ends in its own sum.
MIN_ROWS_FOR_UNLABELED_TOTAL = 5
_TOTAL_RTOL = 1e-5
_ROUNDING_RTOL = 5e-3


def has_summary_word(text: str) -> bool:
    # The n of n/a and n.d. is not a count.
    return _has_word("|".join(_STATISTICS), normalize_label(text)) and not is_missing_value(text)


def _has_word(pattern: str, text: str) -> bool:
    return bool(re.search(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", text))


def has_total_row(values: Matrix) -> bool:
    """Whether the last row of `values`, shape (rows, columns), is the sum of the others."""
    # The first of several columns may be a row number that was filled down.
    values = values[:, 1:] if values.shape[1] > 1 else values
    body, last_row = values[:-1], values[-1]
    if (np.count_nonzero(body, axis=0) < MIN_ROWS_FOR_UNLABELED_TOTAL).any():
        return False
    if last_row.size == 1 and body.min() < 0 and not (body % 1).any():
        return False  # Small signed integers often equal their running sum.
    is_doubling = (last_row == 2 * body[-1]).all()  # 1, 2, 4, ... is close to its own sum.
    return bool(
        last_row.any()
        and not is_doubling
        and np.allclose(last_row, body.sum(axis=0), _TOTAL_RTOL, 0)
    )


def find_summary_rows(
    rows: Sequence[Row], layout: TableLayout, texts: set[str]
) -> tuple[set[int], int | None]:
    """Return the indices of the summary rows, and of one row that may or may not be one.

    A label alone does not decide, since `mean` may be a level of a factor: the row's numbers must
    be statistics of the other rows. `texts` are the distinct cells that are not numbers.
    """
    words = {text for text in texts if has_summary_word(text)}
    by_label: dict[tuple[int, str], list[int]] = defaultdict(list)
    for i, row in enumerate(rows if words else ()):
        if not words.isdisjoint(row):
            column = next(j for j, cell in enumerate(row) if cell in words)
            by_label[column, normalize_label(str(row[column]))].append(i)
    values = _NumericColumns(rows, layout)
    # A label on most rows is a level, and not a summary.
    by_label = {key: indices for key, indices in by_label.items() if 2 * len(indices) <= len(rows)}
    labeled_rows = {i for indices in by_label.values() for i in indices}
    is_observation = np.ones(len(rows), dtype=bool)
    is_observation[list(labeled_rows)] = False
    observations = np.flatnonzero(is_observation)
    if not observations.size:
        return set(), None

    explicit_rows = [
        i
        for (_, label), indices in by_label.items()
        if _EXPLICIT_LABEL.fullmatch(label)
        for i in indices
    ]
    implicit_rows = np.setdiff1d(np.arange(len(rows)), explicit_rows)  # Such as "max speed".

    def is_verified(i: int, label: str) -> bool:
        statistics = [
            s
            for words, functions in _STATISTICS.items()
            if _has_word(words, label)
            for s in functions
        ]
        preceding = observations[observations < i]
        gaps = np.flatnonzero(np.diff(preceding) > 1)
        references = [preceding[gaps[-1] + 1 :] if gaps.size else preceding]
        if i > observations[-1] and len(observations) > 1:
            references += [observations, implicit_rows[implicit_rows < i]]
        elif i < observations[0] and len(observations) > 2 and _EXPLICIT_LABEL.fullmatch(label):
            references.append(observations)
        return any(values.is_statistic_row(i, reference, statistics) for reference in references)

    summaries: set[int] = set()
    ambiguous: set[int] = set()
    for (column, label), indices in by_label.items():
        is_explicit = bool(_EXPLICIT_LABEL.fullmatch(label))
        is_single = is_explicit and len(indices) == 1
        verified_count = sum(is_verified(i, label) for i in indices[:SAMPLE_ROWS])
        if (is_explicit and column in layout.numeric_columns) or 2 * verified_count > len(
            indices[:SAMPLE_ROWS]
        ):
            summaries.update(indices)
            # Rows under a table's final summary may be statistics with unknown labels.
            if is_single and indices[0] > observations[0] and not label.startswith(("sub", "zw")):
                following = observations[observations > indices[0]]
                if not any(map(is_number, rows[indices[0]])):  # Its value may stand under it.
                    ambiguous.update(following[:1].tolist())
                ambiguous.update(
                    i
                    for i in following.tolist()
                    if not is_value(rows[i][min(column, len(rows[i]) - 1)])
                )
        elif is_single and (indices[0] > observations[-1] or _has_word(_TOTAL_PATTERN, label)):
            ambiguous.update(indices)
    if summaries:
        # Subtotals of single rows, and statistics that are not computed here, such as quartiles.
        block_start = min((i for i in summaries if i > observations[-1]), default=len(rows))
        summaries.update(i for i in labeled_rows if i > block_start)
        subtotals = [
            indices for (_, label), indices in by_label.items() if _has_word(_TOTAL_PATTERN, label)
        ]
        ambiguous.update(
            indices[0]
            for indices in subtotals
            if len(indices) == 1 and values.is_repeat_of_previous(indices[0])
        )
    if ambiguous - summaries:
        return summaries, min(ambiguous - summaries)

    last_index, preceding = int(observations[-1]), observations[:-1]
    first_column = next(j for j, name in enumerate(layout.names) if name)
    if len(preceding) > 1 and values.is_key_missing(last_index, first_column):
        if values.is_statistic_row(last_index, preceding, [np.sum], rtol=_ROUNDING_RTOL):
            return summaries | {last_index}, None
        if values.is_statistic_row(last_index, preceding, [np.mean], rtol=_ROUNDING_RTOL):
            return summaries, last_index
    return summaries, last_index if values.has_total_row(observations) else None


class _NumericColumns:
    """The numbers of a table's numeric columns, parsed on demand."""

    def __init__(self, rows: Sequence[Row], layout: TableLayout) -> None:
        self._rows, self._numeric_columns = rows, sorted(layout.numeric_columns)
        decimal_marks = infer_decimal_marks(cell for row in rows[:SAMPLE_ROWS] for cell in row)
        self._decimal_marks = ",." if decimal_marks == {","} else ".,"
        self._columns: dict[int, Vector] = {}

    def is_key_missing(self, i: int, column: int) -> bool:
        """Whether row `i` has no number or label in `column`, where the row above has one."""
        if column in self._numeric_columns:
            return math.isnan(self._parse_cell(i, column)) and not math.isnan(
                self._parse_cell(i - 1, column)
            )
        return is_empty(self._rows[i][column]) and not is_empty(self._rows[i - 1][column])

    def has_total_row(self, indices: Indices) -> bool:
        # Test the last column first, so that a long table is rarely parsed in full.
        last = self._get_column(self._numeric_columns[-1])[indices]
        return bool(np.isclose(last[-1], last[:-1].sum(), _TOTAL_RTOL, 0)) and has_total_row(
            np.column_stack([*map(self._get_column, self._numeric_columns)])[indices]
        )

    def is_repeat_of_previous(self, i: int) -> bool:
        return any(
            self._parse_cell(i, j) == self._parse_cell(i - 1, j) for j in self._numeric_columns[-1:]
        )

    def is_statistic_row(
        self, i: int, reference: Indices, statistics: Sequence[Statistic], *, rtol: float = math.inf
    ) -> bool:
        """Whether each number of row `i` rounds one of the `statistics` of the `reference` rows."""
        results = []
        for j in self._numeric_columns:
            sample = self._get_column(j)[reference]
            sample = sample[~np.isnan(sample)]
            if not math.isnan(value := self._parse_cell(i, j)) and sample.size > 1:
                tolerance = min(_get_rounding_error(value), rtol * max(abs(value), 1e-12))
                results.append(any(abs(value - f(sample)) <= tolerance for f in statistics))
        return bool(results) and all(results)

    def _get_column(self, j: int) -> Vector:
        if j not in self._columns:
            try:
                values = np.array([row[j] for row in self._rows], dtype=float)
            except ValueError, IndexError:
                values = np.array([self._parse_cell(i, j) for i in range(len(self._rows))])
            self._columns[j] = values
        return self._columns[j]

    def _parse_cell(self, i: int, j: int) -> float:
        for decimal_mark in self._decimal_marks if j < len(self._rows[i]) else "":
            if (value := to_number(self._rows[i][j], decimal_mark)) is not None:
                return value
        return math.nan


def _get_rounding_error(value: float) -> float:
    """Return half a unit in the last decimal of `value`, and at least the round-off of a sum."""
    exponent = int(Decimal(to_label(value)).as_tuple().exponent)
    return 0.5 * 10.0 ** min(exponent, 0) + 1e-9 * abs(value)
