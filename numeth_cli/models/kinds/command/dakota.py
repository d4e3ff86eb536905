"""The parameters and results files of Dakota's analysis-driver protocol."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numeth_cli.models.kinds.command.output_parsers import NON_FINITE, NUMBER, parse_number
from numeth_cli.models.model import EvaluationError, Point

FAILED_STATUS = 255  # Dakota ignores every other, so working drivers may return them
GRADIENT_START = re.compile(r"(?<!\S)\[|(?<=[0-9])\[(?=\s)")
UNIT_SUFFIX = re.compile(r"[\[(].*[\])]$")


@dataclass(frozen=True)
class DakotaProtocol:
    parameters_file: str
    results_file: str
    variables: Sequence[str]
    sizes: Mapping[str, int | None]  # of the outputs
    format: str = "standard"
    driver_count: int = 1

    @property
    def functions(self) -> list[str]:
        return [label for name, size in self.sizes.items() for label in _get_labels(name, size)]

    @property
    def results_files(self) -> list[str]:
        """One for each driver."""
        if self.driver_count == 1:
            return [self.results_file]
        return [f"{self.results_file}.{index + 1}" for index in range(self.driver_count)]

    def format_parameters(self, point: Point, evaluation_id: int) -> str:
        values: dict[str, Any] = {}
        for name in self.variables:
            value = point[name].tolist() if hasattr(point[name], "tolist") else point[name]
            if isinstance(value, list):
                values.update(zip(_get_labels(name, len(value)), value, strict=True))
            else:
                values[name] = value
        continuous = {k: i for i, k in enumerate(values, 1) if isinstance(values[k], float)}
        functions = self.functions
        if self.format == "json":
            parameters = {
                "variables": [{"label": label, "value": value} for label, value in values.items()],
                "responses": [{"active_set": 1, "label": label} for label in functions],
                "derivative_variables": list(continuous.values()),
                "analysis_components": [],
                "eval_id": str(evaluation_id),
                "metadata": [],
            }
            return json.dumps(parameters, indent=4, sort_keys=True, ensure_ascii=False)
        is_aprepro = self.format == "aprepro"
        lines = [
            (len(values), "DAKOTA_VARS" if is_aprepro else "variables"),
            *((self._format_value(value), label) for label, value in values.items()),
            (len(functions), "DAKOTA_FNS" if is_aprepro else "functions"),
            *((1, f"ASV_{number}:{label}") for number, label in enumerate(functions, 1)),
            (len(continuous), "DAKOTA_DER_VARS" if is_aprepro else "derivative_variables"),
            *((continuous[label], f"DVV_{n}:{label}") for n, label in enumerate(continuous, 1)),
            (0, "DAKOTA_AN_COMPS" if is_aprepro else "analysis_components"),
            (evaluation_id, "DAKOTA_EVAL_ID" if is_aprepro else "eval_id"),
            (0, "DAKOTA_METADATA" if is_aprepro else "metadata"),
        ]
        if is_aprepro:
            return "".join(f"{'':20}{{ {tag:15} = {value:>22} }}\n" for value, tag in lines)
        return "".join(f"{value:>43} {tag}\n" for value, tag in lines)

    def _format_value(self, value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.16e}"
        return f'"{value}"' if isinstance(value, str) and self.format == "aprepro" else str(value)

    def parse_results(self, text: str) -> list[float]:
        """Return the function values of one results file, in the standard or the JSON format."""
        if text.lstrip().lower().startswith("fail"):
            raise EvaluationError(f"the driver reported {text.strip()[:200]!r}")
        if text.lstrip().startswith("{"):
            return self._parse_json_results(text)
        functions = self.functions
        numbers: list[float] = []
        labels: dict[int, str] = {}
        for word in GRADIENT_START.split(text)[0].split():  # gradients were not requested
            is_value = NUMBER.fullmatch(word) or NON_FINITE.fullmatch(word)
            if is_value or not numbers or len(numbers) in labels:
                numbers.append(parse_number(word))
            else:
                labels[len(numbers)] = UNIT_SUFFIX.sub("", word)
        if len(numbers) != len(functions):
            message = f"{self.results_file} holds {len(numbers)} values, not {len(functions)}"
            raise EvaluationError(message)
        for position, label in labels.items():
            if label in functions and label != functions[position - 1]:
                raise EvaluationError(
                    f"value {position} is labelled {label}, but `outputs` has "
                    f"{functions[position - 1]} there; list them in the driver's order"
                )
        return numbers

    def _parse_json_results(self, text: str) -> list[float]:
        try:
            results = json.loads(text)
        except ValueError as error:
            raise EvaluationError(f"{self.results_file} is not valid JSON: {error}") from None
        if str(results.get("fail")).lower() == "true":
            raise EvaluationError('the driver reported "fail": true')
        values = results.get("functions")
        values = values if isinstance(values, dict) else {}
        numbers = []
        for name in self.functions:
            labels = [label for label in values if UNIT_SUFFIX.sub("", label) == name]
            labels = [name] if name in values else labels
            if len(labels) != 1:
                raise EvaluationError(
                    f'"functions" in {self.results_file} must have one entry for {name}, but has '
                    f"{list(values)[:20]}"
                )
            numbers.append(parse_number(str(values[labels[0]]).strip()))
        return numbers


def _get_labels(name: str, size: int | None) -> list[str]:
    """Dakota numbers a field's elements from 1."""
    return [name] if size is None else [f"{name}_{number + 1}" for number in range(size)]
