"""Designs on a few levels of each factor: sweeps, factorials and orthogonal arrays."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from numeth_cli.algorithms.designs import classical, fractional, orthogonal, properties
from numeth_cli.algorithms.designs.factors import Factor
from numeth_cli.algorithms.probability.space import InputSpace
from numeth_cli.arrays import Matrix, Vector
from numeth_cli.errors import SpecError, suggest_choices
from numeth_cli.names import strip_index
from numeth_cli.studies.common.designs import spec as specs
from numeth_cli.studies.common.designs.points import (
    DesignMatrix,
    decode_coded_units,
    decode_level_indices,
    require_design_memory,
)

Factors = Sequence[Factor]


def _match_factor_keys(
    values_by_name: Mapping[str, object], factors: Factors, key: str
) -> list[str | None]:
    """For each factor, the key that names it or the vector that it is an element of."""
    names = [(factor.name, strip_index(factor.name)) for factor in factors]
    valid_names = [name for pair in names for name in pair]
    for name in values_by_name:
        if name not in valid_names:
            message = f"{name} is not an input that varies; {suggest_choices(name, valid_names)}"
            raise SpecError(message, key=("design", key, name))
    return [next((name for name in pair if name in values_by_name), None) for pair in names]


def _get_spec_levels(
    spec: specs.ParameterStudy | specs.OneAtATime | specs.FullFactorial | specs.OrthogonalArray,
    factors: Factors,
) -> list[Vector]:
    levels, default = spec.levels, type(spec).model_fields["levels"].default
    if isinstance(levels, int):
        return [factor.list_settings(levels) for factor in factors]
    settings = []
    for factor, name in zip(factors, _match_factor_keys(levels, factors, "levels"), strict=True):
        if name and factor.levels:
            message = f"{name} lists its own levels: remove `design.levels.{name}`"
            raise SpecError(message, key=("design", "levels", name))
        settings.append(factor.list_settings(levels[name] if name else default))
    return settings


def build_parameter_sweep(
    spec: specs.ParameterStudy | specs.OneAtATime, space: InputSpace, factors: Factors
) -> DesignMatrix:
    settings = _get_spec_levels(spec, factors)
    is_star_design = isinstance(spec, specs.ParameterStudy)
    names = _match_factor_keys(spec.baseline, factors, "baseline")
    baseline = []
    for factor, coordinate, values, name in zip(
        factors, space.coordinates, settings, names, strict=True
    ):
        if name:
            baseline.append(_encode_baseline(factor, spec.baseline[name], name))
        elif coordinate.start is not None:
            baseline.append(coordinate.start)
        elif not is_star_design or factor.categorical:
            baseline.append(values[0])
        elif factor.levels:
            baseline.append(np.sort(values)[(len(values) - 1) // 2])
        else:
            baseline.append(factor.list_settings(3)[1])
    build = classical.build_parameter_study if is_star_design else classical.build_one_at_a_time
    return DesignMatrix(build([values.tolist() for values in settings], baseline))


def _encode_baseline(factor: Factor, value: float | str, name: str) -> float:
    if factor.levels:
        allowed, expected = value in factor.levels, f"one of {', '.join(map(str, factor.levels))}"
    else:
        allowed = not isinstance(value, str) and factor.low <= value <= factor.high
        allowed = allowed and (not factor.integer or float(value).is_integer())
        expected = f"a {'whole ' * factor.integer}number from {factor.low:g} to {factor.high:g}"
    if not allowed:
        raise SpecError(f"{value} is not {expected}", key=("design", "baseline", name))
    return float(factor.encode(np.array([value]))[0])


def build_full_factorial(spec: specs.FullFactorial, factors: Factors) -> DesignMatrix:
    settings = _get_spec_levels(spec, factors)
    counts = [len(values) for values in settings]
    require_design_memory(prod(counts), len(factors))
    return DesignMatrix(decode_level_indices(settings, classical.build_full_factorial(counts)))


def build_orthogonal_array(spec: specs.OrthogonalArray, factors: Factors) -> DesignMatrix:
    settings = _get_spec_levels(spec, factors)
    counts = tuple(len(values) for values in settings)
    has_requested_size = spec.runs is not None and spec.runs <= orthogonal.MAX_RUNS
    array = orthogonal.find_orthogonal_array(counts, spec.runs) if has_requested_size else None
    smallest = orthogonal.find_smallest_orthogonal_array(counts) if array is None else array
    if smallest is None or (spec.runs and array is None):
        size = spec.runs or f"up to {orthogonal.MAX_RUNS}"
        hint = "" if smallest is None else f"the smallest has {len(smallest)} runs; "
        raise SpecError(
            f"no orthogonal array of {size} runs is known for {', '.join(map(str, counts))} "
            f"levels: {hint}`method: d_optimal` with `degree: 1` takes any number of runs",
            key="design.runs" if spec.runs else "design.method",
        )
    return DesignMatrix(decode_level_indices(settings, smallest))


def build_plackett_burman(spec: specs.PlackettBurman, factors: Factors) -> DesignMatrix:
    min_runs = 4 * (len(factors) // 4 + 1)
    runs = spec.runs or min_runs
    if runs % 4 or runs < min_runs:
        message = f"{len(factors)} factors need a multiple of 4 runs, {min_runs} or more"
        raise SpecError(message, key="design.runs")
    require_design_memory(runs, runs, "design.runs")
    for size in range(runs, runs + 1 if spec.runs else 2 * runs + 1, 4):
        try:
            signs = classical.build_plackett_burman(len(factors), size)
        except ValueError:  # Above 112, not every order has a construction.
            continue
        return DesignMatrix(decode_coded_units(factors, signs))
    message = f"no design of {runs} runs is known: choose up to 112, or a power of two"
    raise SpecError(message, key="design.runs")


def build_fractional_factorial(spec: specs.FractionalFactorial, factors: Factors) -> DesignMatrix:
    if spec.generators is not None:
        signs = _apply_generators(spec.generators, factors)
    else:
        signs = fractional.build_two_level_runs(*_select_minimum_aberration(spec, len(factors)))
    resolution = min(properties.compute_word_length_pattern(signs), default=np.inf)
    if spec.runs not in (None, len(signs)):
        message = f"`runs` = {spec.runs} conflicts with `generators`, which give {len(signs)} runs"
        raise SpecError(f"{message}: remove `runs`", key="design.runs")
    if resolution < (spec.resolution or 3):
        raise SpecError(
            f"this fraction of {len(signs)} runs has resolution {resolution}"
            + (", so two main effects are aliased" if resolution < 3 else "")
            + f": {'change the generators' if spec.generators else 'allow more runs'}",
            key="design.resolution" if spec.resolution else "design.generators",
        )
    warnings = []
    exhaustive = len(signs) <= 2**fractional.EXHAUSTIVE_BASE_FACTORS
    if spec.generators is None and not exhaustive and len(factors) > len(signs).bit_length() + 3:
        warnings.append("This is the least aberration that a search found, not a proven minimum.")
    return DesignMatrix(decode_coded_units(factors, signs), warnings=tuple(warnings))


def _select_minimum_aberration(spec: specs.FractionalFactorial, k: int) -> tuple[int, list[int]]:
    max_runs = 2 ** min(k, fractional.MAX_BASE_FACTORS)
    if spec.runs is not None:
        base = spec.runs.bit_length() - 1
        valid = spec.runs == 2**base and k < spec.runs <= max_runs
        if not valid or (columns := fractional.find_minimum_aberration(k, base)) is None:
            sizes = [str(2**b) for b in range(k.bit_length(), max_runs.bit_length())]
            message = f"for {k} factors it must be a power of two: {', '.join(sizes)}"
            raise SpecError(f"{message}; plackett_burman takes multiples of 4", key="design.runs")
        return base, columns
    if spec.resolution is None:
        raise SpecError("give `runs`, `resolution` or `generators` for the fraction", key="design")
    if (fraction := fractional.find_smallest_fraction(k, spec.resolution)) is None:
        message = f"{k} factors need more than {max_runs} runs for this resolution: lower it"
        raise SpecError(message, key="design.resolution")
    return fraction


def _apply_generators(generators: dict[str, str], factors: Factors) -> Matrix:
    names = [factor.name for factor in factors]
    base = [name for name in names if name not in generators]
    if len(base) > fractional.MAX_BASE_FACTORS:
        message = f"at most {fractional.MAX_BASE_FACTORS} factors may be left without a generator"
        raise SpecError(message, key="design.generators")
    runs = fractional.build_two_level_runs(len(base), [1 << i for i in range(len(base))])
    columns = dict(zip(base, runs.T, strict=True))
    for name, text in generators.items():
        key, word = ("design", "generators", name), text.replace(" ", "").lstrip("+-")
        if name not in names:
            raise SpecError(
                f"{name} is not an input that varies; {suggest_choices(name, names)}", key=key
            )
        parts = list(word) if set(word) <= set(base) and word not in base else word.split("*")
        if not set(parts) <= set(base) or len(set(parts)) < max(len(parts), 2):
            message = f"{text!r} must be a product of two or more of {', '.join(base)}, each once"
            raise SpecError(message, key=key)
        sign = -1 if text.strip().startswith("-") else 1
        columns[name] = sign * np.prod([columns[part] for part in parts], axis=0)
    return np.array([columns[name] for name in names]).T
