"""The order of a parameters file: Dakota lists variables by type, then as they were declared."""

from collections.abc import Mapping, Sequence

from numeth_cli.spec.inputs import Input, InputSpec, ScipyInput, is_integer_valued

# The keywords of Dakota's `variables` block, in its order.
VARIABLE_TYPES = (
    *("continuous_design", "discrete_design_range"),
    *("design_set_integer", "design_set_string", "design_set_real"),
    *("normal", "lognormal", "uniform", "loguniform", "triangular", "exponential", "beta", "gamma"),
    *("gumbel", "frechet", "weibull", "histogram_bin"),
    *("poisson", "binomial", "negative_binomial", "geometric", "hypergeometric"),
    *("histogram_point_integer", "histogram_point_string", "histogram_point_real"),
    "state",
)
SCIPY_TYPES = {
    **dict.fromkeys(("norm", "truncnorm"), "normal"),
    "lognorm": "lognormal",
    "reciprocal": "loguniform",
    "triang": "triangular",
    "expon": "exponential",
    "gumbel_r": "gumbel",
    "invweibull": "frechet",
    "weibull_min": "weibull",
    "binom": "binomial",
    "nbinom": "negative_binomial",
    "geom": "geometric",
    "hypergeom": "hypergeometric",
}
DESIGN_GROUPS = ("opt", "doe", "rsm")  # elsewhere a range is a uniform distribution


def sort_variables(names: Sequence[str], inputs: Mapping[str, Input], study: str) -> list[str]:
    is_design = study.startswith(DESIGN_GROUPS)
    types = {name: _get_type(inputs.get(name), is_design=is_design) for name in names}
    return sorted(names, key=lambda name: VARIABLE_TYPES.index(types[name]))


def _get_type(spec: Input, *, is_design: bool) -> str:
    if not isinstance(spec, InputSpec | ScipyInput):
        return "state"
    specified_keys = spec.get_specified_values()
    if values := specified_keys.get("levels") or specified_keys.get("values"):
        numeric_kind = "integer" if is_integer_valued(spec) else "real"
        kind = "string" if isinstance(values[0], str) else numeric_kind
        return f"design_set_{kind}" if is_design and not spec.dist else f"histogram_point_{kind}"
    if (family := SCIPY_TYPES.get(spec.dist or "", spec.dist)) in VARIABLE_TYPES:
        return str(family)
    if is_design and not spec.dist and "from" not in specified_keys:
        return "discrete_design_range" if is_integer_valued(spec) else "continuous_design"
    if is_integer_valued(spec):
        return "histogram_point_integer"
    if spec.dist or "from" in specified_keys:
        return "histogram_bin"
    return "loguniform" if specified_keys.get("scale") == "log" else "uniform"
