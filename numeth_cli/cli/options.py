"""The options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY.PATH=VALUE", help="Override a value of the spec."),
]
Seed = Annotated[int | None, Option("--seed", metavar="N", min=0, help="Override the seed.")]
Workers = Annotated[
    int | None,
    Option(
        "--workers",
        metavar="N",
        min=1,
        max=4096,
        help="Evaluations at a time; by default one per core.",
    ),
]
Reuse = Annotated[
    list[str] | None,
    Option("--reuse", metavar="RUN", help="Take evaluations from this run or table. Repeatable."),
]
Out = Annotated[
    Path | None,
    Option("--out", metavar="DIR", help="Where runs are kept; by default $NUMETH_RUNS or ./runs."),
]
Json = Annotated[
    bool, Option("--json", metavar="", help="Print one JSON document and nothing else.")
]
Quiet = Annotated[bool, Option("--quiet", metavar="", help="Print only warnings and errors.")]
NoReport = Annotated[
    bool, Option("--no-report", metavar="", help="Leave out report.html and the figures.")
]
Run = Annotated[
    str, Argument(metavar="RUN", help="A run's path, name or unique prefix, or `latest`.")
]
