"""Inputs `{from: RUN}` that take their distribution from a run of `dist fit`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from numeth_cli.algorithms.probability.conditional import build_pointwise_distribution
from numeth_cli.algorithms.probability.copula_families import build_copula
from numeth_cli.algorithms.probability.copulas import Copula
from numeth_cli.algorithms.probability.distribution import ParameterError, require_condition
from numeth_cli.algorithms.probability.fit_error import InputFit
from numeth_cli.algorithms.probability.space import Coordinate, InputSpace
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import suggest_choices
from numeth_cli.spec.input_forms import build_coordinates


@dataclass
class FittedInputs:
    """A stored fit, and the columns of the input space that draw from each of its columns."""

    stored: Mapping[str, Any]
    columns: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def from_file(cls, path: Path) -> FittedInputs:
        try:
            stored = json.loads(path.read_bytes())
            return cls({key: stored[key] for key in ("columns", "copula")})
        except ValueError, LookupError, TypeError:
            raise ParameterError(f"{path.name} is not a file that `dist fit` wrote") from None

    def add_input(self, name: str, column: str, size: int | None, start: int) -> list[Coordinate]:
        """Return the coordinates of an input, the first of which has the index `start`."""
        hint = suggest_choices(column, self.stored["columns"])
        require_condition(
            column in self.stored["columns"], f"the run fitted no {column!r}; set `column`: {hint}"
        )
        added = build_coordinates(name, self.stored["columns"][column]["best"], size)
        self.columns.setdefault(column, []).extend(range(start, start + len(added)))
        return added

    def add_to_space(self, space: InputSpace) -> InputSpace:
        group = None if self.stored["copula"] is None else len(space.fits)
        fits = [
            InputFit(
                np.c_[columns],
                marginal,
                partial(_compute_scores, self.stored["columns"][name]["alternatives"]),
                self.stored["columns"][name]["count"],
                self.stored["columns"][name]["weight"],
                group,
            )
            for name, columns in self.columns.items()
            if (marginal := space.coordinates[columns[0]].marginal)
        ]
        copulas = (*space.copulas, *self._iter_copulas())
        return replace(space, fits=(*space.fits, *fits), copulas=copulas)

    def _iter_copulas(self) -> Iterator[Copula]:
        """The k-th coordinates that draw from each column form one row of the data."""
        stored = self.stored["copula"]
        if stored is None or stored["family"] == "independent":
            return
        for copy in range(max(map(len, self.columns.values()))):
            names = [name for name in stored["inputs"] if len(self.columns.get(name, ())) > copy]
            if len(names) > 1:
                indices, tau = [*map(stored["inputs"].index, names)], np.array(stored["tau"])
                yield build_copula(
                    stored["family"],
                    [self.columns[name][copy] for name in names],
                    tau[np.ix_(indices, indices)] if tau.ndim else float(tau),
                    dof=stored["dof"],
                    reflected=[self.columns[n][copy] for n in names if n in stored["reflect"]],
                )


def _compute_scores(alternatives: Mapping[str, Mapping[str, list[float]]], x: Vector) -> Matrix:
    distributions = [
        build_pointwise_distribution(family, {k: np.c_[v] for k, v in parameters.items()})
        for family, parameters in alternatives.items()
    ]
    return np.vstack([each.to_normal(x) for each in distributions])
