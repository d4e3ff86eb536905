"""Merging of a filled table into the request log."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, isclose
from typing import Any

import numpy as np

from numeth_cli.errors import SpecError, raise_spec_errors
from numeth_cli.models.kinds.external.request_log import (
    ID_COLUMN,
    InputRange,
    Request,
    RequestLog,
    flatten_point,
)
from numeth_cli.names import strip_index
from numeth_cli.tables.cells import SPREADSHEET_ERRORS, is_missing_value, normalize_label
from numeth_cli.tables.reader import DataTable

_FAILURE_MARK = re.compile(r"fail(?:ed|ure)?|err(?:or)?|crash(?:ed)?|[-+]?(?:nan|inf(?:inity)?)")
_STATUS_MARKS = {
    "status": _FAILURE_MARK,
    "failed": re.compile("1|x|y|yes|true|failed"),
}  # by column
# Differences up to these fractions of an input's scale are a spreadsheet's rounding. A study that
# can learn from another setting loses nothing by a strict test.
_ADJUSTABLE_TOLERANCE, _FIXED_TOLERANCE = 1e-5, 1e-3
_MAX_STEP_FRACTION = 0.01  # of the distance to the nearest point, for a finite difference
_RANGE_MARGIN = 0.25  # of an input's scale; a setting further outside its range is a typing error
_OUTPUT_TOLERANCE = 1e-5  # relative; the same result may come back with six digits
_MAX_ERROR_COUNT = 10


def merge_results(log: RequestLog, table: DataTable, *, replaces: bool) -> int:
    """Return the number of rows that changed `log`. After a SpecError, discard `log`.

    With `replaces`, a row overrides an earlier file's result and does not conflict with it.
    """
    reader, errors, changed_count = _ResultReader(log, table), [], 0
    seen_ids: set[int] = set()
    for row in range(table.row_count):
        try:
            if request := reader.find_request(row):
                can_replace = replaces and request.id not in seen_ids
                changed_count += reader.merge_row(row, request, can_replace=can_replace)
                seen_ids.add(request.id)
        except SpecError as error:
            errors.append(error)
    if len(errors) > _MAX_ERROR_COUNT:
        summary = SpecError(f"and {len(errors) - _MAX_ERROR_COUNT:,} more rows are refused")
        errors[_MAX_ERROR_COUNT:] = [summary]
    raise_spec_errors(errors)
    return changed_count


@dataclass
class _ResultReader:
    log: RequestLog
    table: DataTable

    def __post_init__(self) -> None:
        table, models = self.table, self.log.models.values()
        self._output_names = {k for m in models for each in m.output_columns.values() for k in each}
        if not any(name in table for name in self._output_names):
            table.resolve_name(min(self._output_names))  # raises, and lists the header
        self._ids = self._read_numbers(ID_COLUMN)
        self._numbers = {k: self._read_numbers(k) for k in self._output_names if k in table}
        example_points = {each.model: each.point for each in self.log.requests}.values()
        examples = {k: x for point in example_points for k, x in flatten_point(point).items()}
        self._settings: dict[str, Mapping[int, Any]] = {
            name: dict(filter(lambda cell: cell[1], enumerate(table.read_strings(name))))
            if isinstance(example, str)
            else self._read_numbers(name)
            for name, example in examples.items()
            if name in table
        }
        own_names = {name.casefold() for name in (*examples, *self._output_names)}
        marks = {k: v for k, v in _STATUS_MARKS.items() if k in table and k not in own_names}
        self._failed_rows = {
            row
            for name, mark in (dict.fromkeys(self._numbers, _FAILURE_MARK) | marks).items()
            for row, text in enumerate(table.read_strings(name))
            if mark.fullmatch(normalize_label(text))
        }

    def _read_numbers(self, name: str) -> dict[int, float]:
        """Return the filled cells by row. #N/A is a lookup that found no result yet."""
        uncalculated_rows = self.table.find_uncalculated_rows(name)
        rows = [
            row
            for row, text in enumerate(self.table.read_strings(name))
            if text in SPREADSHEET_ERRORS[1:]
            or not (is_missing_value(text) or _FAILURE_MARK.fullmatch(normalize_label(text)))
            or row in uncalculated_rows
        ]
        numbers = self.table.select_rows(np.array(rows)).read_numbers(name) if rows else ()
        return dict(zip(rows, map(float, numbers), strict=True))

    def find_request(self, row: int) -> Request | None:
        """Return None for a row with neither an id nor a result."""
        row_id, count = self._ids.get(row), len(self.log.requests)
        if row_id is None:
            if row not in self._failed_rows and all(row not in y for y in self._numbers.values()):
                return None
            message = "a result needs an id. Give runs of your own to a new run, under `reuse`"
        elif row_id.is_integer() and 1 <= row_id <= count:
            return self.log.requests[int(row_id) - 1]
        else:
            message = f"id {row_id:.15g} is unknown; this run has handed out the ids 1 to {count}"
        raise self.table.create_cell_error(row, ID_COLUMN, message)

    def merge_row(self, row: int, request: Request, *, can_replace: bool) -> bool:
        """Return whether `request` changed. A result may follow a failure, as of a second try."""
        columns = self.log.models[request.model].output_columns.values()
        numbers = {k: self._numbers.get(k, {}) for each in columns for k in each}
        has_failed = row in self._failed_rows
        values = {k: y[row] for k, y in numbers.items() if row in y and not has_failed}
        if not (values or has_failed) and (request.values or request.has_failed):
            return False
        changes = self._read_changes(row, request)
        if request.values and not can_replace:
            for name, old, new in self._find_conflicts(request, changes, values, row):
                raise self.table.create_cell_error(
                    row,
                    name,
                    f"id {request.id} conflicts with its earlier result: {name} was {old}, and is "
                    f"now {new}. If this row is the correction, add --replace",
                )
            changes, values = request.changes, values | request.values
        before = request.changes, request.values, request.has_failed
        request.changes, request.values = changes, {} if has_failed else request.values | values
        request.has_failed = has_failed
        return before != (request.changes, request.values, request.has_failed)

    def _find_conflicts(
        self, request: Request, changes: Mapping[str, Any], values: Mapping[str, float], row: int
    ) -> Iterator[tuple[str, Any, Any]]:
        """Yield a column, with its logged and its new value."""
        if row in self._failed_rows and self.log.get_outcome(request):
            name = next((k for k in request.values if k in self.table), ID_COLUMN)
            yield name, request.values.get(name, "known"), "marked as failed"
        point = flatten_point(request.point)
        logged = point | request.changes | request.values
        for name, new in (point | dict(changes) | dict(values)).items():
            old = logged.get(name, new)
            if old != new and (
                isinstance(new, str) or not isclose(old, new, rel_tol=_OUTPUT_TOLERANCE)
            ):
                yield name, old, new

    def _read_changes(self, row: int, request: Request) -> dict[str, Any]:
        """Return the inputs that differ from the request by more than rounding."""
        model, changes = self.log.models[request.model], dict(request.changes)
        for name, requested in flatten_point(request.point).items():
            if (actual := self._settings.get(name, {}).get(row)) is None:
                continue
            changes.pop(name, None)
            limits = model.ranges.get(strip_index(name))
            if actual == requested or self._is_rounded(request, requested, actual, limits):
                continue
            if limits is None:
                problem = "it is a constant of this study. Restore it"
            elif not request.is_adjustable:
                problem = (
                    "this method needs the exact point. If that was run and the table only rounds "
                    "it, delete the input columns. Otherwise run it as requested, or use a "
                    "surrogate (`max_evaluations`), which learns from any setting"
                )
            elif (setting := _validate_setting(actual, requested, limits)) is not None:
                changes[name] = setting
                continue
            else:
                problem = "that is outside the input's range or levels. Correct it"
            message = f"id {request.id} asked for {name} = {requested}, not {actual}, and {problem}"
            raise self.table.create_cell_error(row, name, message)
        return changes

    def _is_rounded(
        self, request: Request, requested: Any, actual: Any, limits: InputRange | None
    ) -> bool:
        if isinstance(requested, str):  # a spreadsheet also turns true into TRUE
            is_level = limits is not None and actual in (limits.levels or ())
            return not is_level and normalize_label(actual) == normalize_label(requested)
        scale = abs(requested) if limits is None or limits.is_logarithmic else limits.scale
        error = abs(actual - requested)
        if limits is not None and request.is_adjustable:
            return bool(error <= _ADJUSTABLE_TOLERANCE * scale)
        if limits is not None and self.log.models[request.model].takes_differences:
            distance = self._neighbor_distances[request.id]
            if error > max(_MAX_STEP_FRACTION * distance * limits.scale, 1e-14 * abs(requested)):
                return False
        return bool(error <= _FIXED_TOLERANCE * scale)

    @cached_property
    def _neighbor_distances(self) -> dict[int, float]:
        """From each request to the nearest other point, in units of the inputs' scales."""
        from scipy.spatial import KDTree

        distances: dict[int, float] = {}
        for index, model in self.log.models.items():
            requests = [each for each in self.log.requests if each.model == index]
            scales = {k: each.scale for k, each in model.ranges.items() if not each.levels}
            x = [[0.0, *(np.divide(r.point[k], s) for k, s in scales.items())] for r in requests]
            if points := [np.hstack(each) for each in x]:
                nearest = KDTree(np.unique(points, axis=0)).query(points, k=2, p=inf)[0][:, 1]
                distances |= dict(zip((each.id for each in requests), nearest, strict=True))
        return distances


def _validate_setting(actual: Any, requested: Any, limits: InputRange) -> Any:
    """Return `actual` as the input's value, or None if the input cannot take it."""
    if limits.levels:
        is_label = isinstance(actual, str)
        spellings = {normalize_label(x) if is_label else x: x for x in limits.levels}
        if actual in limits.levels:
            return actual
        return spellings.get(normalize_label(actual) if is_label else actual)
    if (limits.is_integer and not actual.is_integer()) or (limits.is_logarithmic and actual <= 0):
        return None
    # A design's axial points lie outside the range.
    low, high = (
        requested + sign * 2 * limits.scale if bound is None else bound
        for sign, bound in ((-1, limits.low), (1, limits.high))
    )
    margin = _RANGE_MARGIN * limits.scale
    return (
        actual if min(low, requested) - margin <= actual <= max(high, requested) + margin else None
    )
