"""The spec of `opt fit`."""

from pydantic import Field

from numeth_cli.algorithms.optimization.least_squares.search import EXPENSIVE_FIT, INEXPENSIVE_FIT
from numeth_cli.spec.fields import Count, Identifier
from numeth_cli.studies.common.observations.spec import ObservationSpec, ObservedSpec


class FitSpec(ObservedSpec):
    observations: dict[Identifier, ObservationSpec] = Field(
        min_length=1, description="For each output that was measured, its column and error."
    )
    starts: Count | None = Field(
        None,
        le=10_000,
        description="The maximum number of searches, from `start` and from random points around "
        f"it. The default is {INEXPENSIVE_FIT.max_starts} for formulas and vectorized functions on "
        f"small data, else {EXPENSIVE_FIT.max_starts}, ending at the first minimum that identifies "
        "every parameter. `1` also disables the profile scans.",
    )
    max_steps: Count = Field(3000, description="The maximum number of steps per search.")
