"""The points that a run has handed out, and the results that came back for them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numeth_cli.models.journal import EvaluationOutcome
from numeth_cli.models.model import Point

ID_COLUMN, MODEL_COLUMN = "id", "model"


# The fields of the next four classes are stored names.
@dataclass
class InputRange:
    """What a returned setting of a varying input is checked against."""

    scale: float
    low: float | None = None
    high: float | None = None
    is_logarithmic: bool = False
    is_integer: bool = False
    levels: list[Any] | None = None


@dataclass
class ModelDescription:
    label: str
    sizes: dict[str, int | None]  # of the outputs; None for a scalar
    ranges: dict[str, InputRange]  # by input; constants have none
    takes_differences: bool  # whether the study may divide by the distance between two points

    @property
    def output_columns(self) -> dict[str, list[str]]:
        return {
            name: [f"{name}[{i}]" for i in range(size)] if size else [name]
            for name, size in self.sizes.items()
        }


@dataclass
class Request:
    """One row of pending.csv."""

    id: int
    model: int  # the key of its `ModelDescription`
    point: dict[str, Any]
    is_adjustable: bool  # whether the study can learn from another setting
    changes: dict[str, Any] = field(default_factory=dict)  # the inputs run otherwise, by column
    values: dict[str, float] = field(default_factory=dict)  # the outputs so far, by column
    has_failed: bool = False

    @property
    def setting(self) -> dict[str, Any]:
        """The point with its `changes`."""
        return {
            name: [self.changes.get(f"{name}[{i}]", each) for i, each in enumerate(value)]
            if isinstance(value, list)
            else self.changes.get(name, value)
            for name, value in self.point.items()
        }


@dataclass
class RequestLog:
    models: dict[int, ModelDescription] = field(default_factory=dict)  # by evaluator index
    requests: list[Request] = field(default_factory=list)  # in the order of their ids, from 1
    pending_hash: str = ""  # of pending.csv as it was written

    def __post_init__(self) -> None:
        self.pending: list[Request] = []  # those that stopped this launch
        self.used_ids: set[int] = set()  # those that this launch asked for

    def add_request(self, model: int, point: Point, *, is_adjustable: bool) -> Request:
        plain_point = {name: np.asarray(value).tolist() for name, value in point.items()}
        self.requests.append(Request(len(self.requests) + 1, model, plain_point, is_adjustable))
        return self.requests[-1]

    def get_outcome(self, request: Request) -> EvaluationOutcome | None:
        """Return None until every output is known or the row is marked as failed."""
        if request.has_failed:
            return f"the row with id {request.id} is marked as failed"
        try:
            return {
                name: request.values[name] if each == [name] else [request.values[k] for k in each]
                for name, each in self.models[request.model].output_columns.items()
            }
        except KeyError:
            return None


def flatten_point(point: Point) -> dict[str, Any]:
    """Return the values by column, with the columns `x[0]`, `x[1]`, ... for a vector."""
    cells: dict[str, Any] = {}
    for name, value in point.items():
        if isinstance(value, list | np.ndarray):
            cells |= {f"{name}[{i}]": each for i, each in enumerate(np.asarray(value).tolist())}
        else:
            cells[name] = value
    return cells
