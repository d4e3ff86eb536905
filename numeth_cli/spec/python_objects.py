"""Conversion of the objects in a spec from Python to the plain data of a YAML spec."""

import math
import os
import sys
from collections.abc import Mapping
from typing import Any

from numeth_cli.errors import SpecError
from numeth_cli.spec.yaml_reader import KeyPath

# SciPy's random variables of the newer interface: the family, and its attribute for each parameter.
_RANDOM_VARIABLES = {
    "Normal": ("normal", {"mean": "mu", "std": "sigma"}),
    "Uniform": ("uniform", {"low": "a", "high": "b"}),
    "Logistic": ("logistic", {}),
    "Binomial": ("binom", {"n": "n", "p": "p"}),
}


def convert_python_value(value: Any, key: KeyPath = ()) -> Any:
    """A table becomes a mapping of lists, and a distribution its block. Callables remain."""
    if isinstance(value, os.PathLike):  # an outcome is a mapping too
        return os.fspath(value)
    if _is_distribution(value):
        return convert_python_value(_describe_distribution(value, key), key)
    if isinstance(value, Mapping):
        items = {str(k): convert_python_value(item, (*key, str(k))) for k, item in value.items()}
        return items.pop("dist") | items if _is_distribution(value.get("dist")) else items
    if isinstance(value, list | tuple | range):
        return [convert_python_value(item, key) for item in value]
    if callable(value):
        return value
    if (columns := _get_columns(value, key)) is not None:
        return {name: _to_cells(column) for name, column in columns.items()}
    return _to_cells(value) if hasattr(value, "tolist") or hasattr(value, "to_list") else value


def _get_columns(value: Any, key: KeyPath) -> dict[str, Any] | None:
    """Return the columns of a pandas or Polars DataFrame, or of a structured array."""
    if hasattr(value, "columns") and hasattr(value, "reset_index"):
        levels = [name for name in value.index.names if name not in (None, *value.columns)]
        value = value.reset_index(levels) if levels else value
    names = getattr(value, "columns", getattr(getattr(value, "dtype", None), "names", None))
    if names is None:
        return None
    labels = [str(name) for name in names]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise SpecError(f"has several columns named {repeated[0]!r}; rename them", key)
    return {str(name): value[name] for name in names}


def _to_cells(column: Any) -> Any:
    """Return an array or a series as a list, with None for what pandas marks as missing."""
    if hasattr(column, "notna"):
        return column.astype(object).where(column.notna(), None).tolist()
    return column.tolist() if hasattr(column, "tolist") else column.to_list()


def _is_distribution(value: Any) -> bool:
    if "scipy.stats" not in sys.modules or isinstance(value, type):
        return False
    return hasattr(value, "cdf") and any(
        each.__module__.startswith("scipy.stats") for each in type(value).__mro__
    )


def _describe_distribution(value: Any, key: KeyPath) -> dict[str, Any]:
    import scipy.stats

    for class_name, (dist, attributes) in _RANDOM_VARIABLES.items():
        if isinstance(value, getattr(scipy.stats, class_name)):
            return {"dist": dist} | {k: getattr(value, each) for k, each in attributes.items()}
    if hasattr(value, "pk"):
        return {"dist": "discrete", "values": value.xk, "probabilities": value.pk}
    family = getattr(value, "dist", None)
    name = str(getattr(family, "name", ""))
    if family is None or type(family) is not type(getattr(scipy.stats, name, None)):
        raise SpecError(
            "expected a frozen univariate family of scipy.stats, such as norm(0, 1), not "
            f"{type(family or value).__name__}; for others, use dist: custom or empirical",
            key,
        )
    from numeth_cli.algorithms.probability.scipy_family import get_family_parameters

    required, optional = get_family_parameters(name)
    parameters = dict(zip(required + optional, value.args, strict=False)) | value.kwds
    parameters = convert_python_value(parameters, key)
    if any(isinstance(parameter, list) for parameter in parameters.values()):
        raise SpecError("has array parameters; for a vector, write {dist: ..., size: n}", key)
    location, scale = parameters.get("loc", 0), parameters.get("scale", 1)
    bounds = {"low": location, "high": location + scale}
    # These names are numeth's own families, or have a faster one.
    match name:
        case "norm":
            return {"dist": "normal", "mean": location, "std": scale}
        case "uniform":
            return {"dist": "uniform"} | bounds
        case "beta":
            return {"dist": "beta", "alpha": parameters["a"], "beta": parameters["b"]} | bounds
        case "gamma" if location == 0:
            return {"dist": "gamma", "shape": parameters["a"], "scale": scale}
        case "gamma":
            return {"dist": "gengamma", "c": 1} | parameters
        case "lognorm" if location == 0 and scale > 0:
            return {"dist": "lognormal", "log_mean": math.log(scale), "log_std": parameters["s"]}
    return {"dist": name} | parameters
