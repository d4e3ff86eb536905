"""The `expect` block: rules that a result must meet."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from numeth_cli.errors import suggest_choices
from numeth_cli.formula import FormulaError
from numeth_cli.spec.fields import to_integer, to_number

CHECK_KEYS = ("value", "min", "max", "length")
TOLERANCE_KEYS = ("rtol", "atol")


def _parse_numbers(raw: Any) -> Any:
    return [_parse_numbers(item) for item in raw] if isinstance(raw, list) else to_number(raw)


def _validate_rule(rule: Any) -> Any:
    if not isinstance(rule, dict):
        return rule
    for key in rule:
        if key not in CHECK_KEYS + TOLERANCE_KEYS:
            raise ValueError(
                f"unknown key {key!r}; {suggest_choices(key, CHECK_KEYS + TOLERANCE_KEYS)}"
            )
    has_tolerance = any(key in rule for key in TOLERANCE_KEYS)
    if not rule or (has_tolerance and "value" not in rule):
        raise ValueError("a rule is a value, {value, rtol, atol}, {min, max} or {length}")
    parsers: dict[str, Callable[[Any], Any]] = {"length": to_integer}
    parsers |= dict.fromkeys(("min", "max", *TOLERANCE_KEYS), to_number)
    parsers |= {"value": _parse_numbers} if has_tolerance else {}
    rule = {key: parsers[key](raw) if key in parsers else raw for key, raw in rule.items()}
    if any(rule.get(key, 0) < 0 for key in TOLERANCE_KEYS):
        raise ValueError(f"rtol and atol must not be negative, but the rule is {rule}")
    return rule


ExpectationRule = Annotated[Any, AfterValidator(_validate_rule)]


def lookup_path(result: Any, path: str) -> Any:
    """Return the value at a dotted path, whose keys may contain dots. Raises KeyError."""
    segments = path.split(".")
    while segments:
        keys = [str(i) for i in range(len(result))] if isinstance(result, list) else result
        keys = keys if isinstance(keys, list | dict) else []
        length = next((n for n in range(1, len(segments) + 1) if ".".join(segments[:n]) in keys), 0)
        if isinstance(result, list) and segments[0] == "-1" and result:
            length = 1
        if not length:
            raise KeyError(
                f"the result has no {segments[0]!r} there; {suggest_choices(segments[0], keys)}"
            )
        key, segments = ".".join(segments[:length]), segments[length:]
        result = result[int(key)] if isinstance(result, list) else result[key]
    return result


def find_rule_violations(
    result: Mapping[str, Any], rules: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """The path and a message for each rule that the plain result does not meet."""
    for path, rule in rules.items():
        try:
            actual = lookup_path(result, path)
        except KeyError as error:
            yield path, error.args[0]
            continue
        if not _is_rule_satisfied(actual, rule if isinstance(rule, dict) else {"value": rule}):
            hint = (
                "; add .value to the path" if isinstance(actual, dict) and "value" in actual else ""
            )
            yield path, f"is {str(actual)[:200]}, expected {rule}{hint}"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_close(actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    if isinstance(expected, list):
        is_same_length = isinstance(actual, list) and len(actual) == len(expected)
        return is_same_length and all(
            _is_close(a, e, rtol, atol) for a, e in zip(actual, expected, strict=True)
        )
    if is_number(actual) and isinstance(expected, str):
        try:
            expected = to_number(expected)
        except FormulaError:
            return False
    if rtol or atol:
        return is_number(actual) and abs(actual - expected) <= atol + rtol * abs(expected)
    return actual == expected and isinstance(actual, bool) == isinstance(expected, bool)


def _is_rule_satisfied(actual: Any, rule: Mapping[str, Any]) -> bool:
    checks: dict[str, Callable[[Any], bool]] = {
        "value": lambda expected: _is_close(
            actual, expected, rule.get("rtol", 0), rule.get("atol", 0)
        ),
        "min": lambda expected: is_number(actual) and actual >= expected,
        "max": lambda expected: is_number(actual) and actual <= expected,
        "length": lambda expected: isinstance(actual, list | dict) and len(actual) == expected,
    }
    return all(checks[key](expected) for key, expected in rule.items() if key in checks)
