"""A batch's outcomes, and their JUnit XML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from numeth_cli.errors import EXIT_INTERRUPTED, EXIT_WAITING

STATUS_LABELS = {
    0: "passed",
    1: "unexpected",
    2: "wrong spec",
    3: "failed",
    EXIT_WAITING: "waiting",
    EXIT_INTERRUPTED: "interrupted",
}
INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class BatchCase:
    spec: str
    exit_status: int
    problems: Sequence[str]
    headline: str = ""
    result: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def status_label(self) -> str:
        return STATUS_LABELS[self.exit_status]

    @property
    def document(self) -> dict[str, Any]:
        fields = {"spec": self.spec, "exit_status": self.exit_status, "problems": [*self.problems]}
        return {**self.result, **fields}


def to_junit(cases: Sequence[BatchCase]) -> str:
    """A violated `expect` rule is a JUnit failure; any other non-zero status is an error."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="numeth",
        tests=str(len(cases)),
        failures=str(sum(case.exit_status == 1 for case in cases)),
        errors=str(sum(case.exit_status > 1 for case in cases)),
        time=f"{sum(case.seconds for case in cases):.3f}",
    )
    for case in cases:
        study = case.result.get("study", "numeth")
        element = ElementTree.SubElement(
            suite, "testcase", classname=study, name=case.spec, time=f"{case.seconds:.3f}"
        )
        if case.exit_status:
            kind, text = "failure" if case.exit_status == 1 else "error", "\n".join(case.problems)
            text = text or case.headline
            ElementTree.SubElement(element, kind, message=text.partition("\n")[0]).text = text
        if case.result:
            output = ElementTree.SubElement(element, "system-out")
            output.text = f"{case.headline}\n{case.result['run']}"
    ElementTree.indent(root)
    return INVALID_XML_CHARACTERS.sub("", ElementTree.tostring(root, "unicode")) + "\n"
