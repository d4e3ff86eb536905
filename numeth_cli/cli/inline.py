"""Studies that can be stated on the command line, without a spec file."""

import os
import re
from pathlib import Path
from typing import Any

from numeth_cli.errors import SpecError

ARGUMENT_HELP = {
    "perm decompose": 'A YAML spec, a permutation such as "(1,2)(2,3)", or a file that holds one.',
    "perm compose": "A YAML spec, or the permutations to multiply.",
    "perm group": "A YAML spec, generators, or a name such as S5.",
    "perm represent": "A YAML spec, generators, or a name such as S5.",
    "surrogate predict": "A YAML spec, or a run and a table of points.",
}


def parse_spec_source(study: str, arguments: list[str]) -> Path | dict[str, Any]:
    first, is_single = arguments[0], len(arguments) == 1
    if is_single and (study not in ARGUMENT_HELP or first.lower().endswith((".yaml", ".yml"))):
        return Path(first)
    if study == "surrogate predict" and len(arguments) == 2:
        return {"surrogate": first, "points": arguments[1]}
    if study == "perm decompose":
        is_file = is_single and os.path.isfile(first)  # noqa: PTH113 (it accepts invalid names)
        return {"file": first} if is_file else {"permutation": " ".join(arguments)}
    if study == "perm compose":
        return {"permutations": arguments}
    if study.startswith("perm"):
        is_name = is_single and re.match("[A-Za-z]", first)
        return {"named": first} if is_name else {"generators": arguments}
    usage = ARGUMENT_HELP.get(study, "One spec; `numeth run` takes several.")
    raise SpecError(f"takes {usage[0].lower()}{usage[1:]}", location=f"numeth {study}")
