"""surrogate.json: a fitted surrogate as plain data, whichever study fitted it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from numeth_cli.algorithms.designs.factors import Factor

FILE_NAME = "surrogate.json"
FORMAT = 1

Kind = Literal["polynomial", "gaussian_process", "pce"]


@dataclass(frozen=True)
class Validation:
    """One response's cross-validation, stored under the key `validation` of its fit."""

    runs: int
    rmse: float
    std: float  # of the response over the runs

    def to_data(self) -> dict[str, Any]:
        return {"validation": asdict(self)} if isfinite(self.rmse) else {}


@dataclass(frozen=True)
class StoredSurrogate:
    kind: Kind
    factors: tuple[Factor, ...]
    responses: Mapping[str, dict[str, Any]]  # each fit's own `to_data()`
    constants: Mapping[str, Any] = field(default_factory=dict)  # inputs that were held fixed
    region: dict[str, Any] | None = None  # the `TrainingRegion`; None for polynomials

    def write(self, path: Path) -> None:
        document = {
            "format": FORMAT,
            "kind": self.kind,
            "factors": [factor.to_data() for factor in self.factors],
            "constants": {name: np.asarray(v).tolist() for name, v in self.constants.items()},
            "region": self.region,
            "responses": dict(self.responses),
        }
        path.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> StoredSurrogate:
        """Raises ValueError, KeyError or TypeError on a file that `write` did not make."""
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT or document["kind"] not in get_args(Kind):
            raise ValueError("it was written by another version of numeth")
        factors = tuple(Factor.from_data(factor) for factor in document["factors"])
        responses, constants = dict(document["responses"]), dict(document["constants"])
        return cls(document["kind"], factors, responses, constants, document["region"])
