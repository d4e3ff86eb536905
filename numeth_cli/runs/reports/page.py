"""A formatted result, for the terminal and the reports. Field names are keys of summary.json."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DIRECTORY_PATTERN = re.compile(r"""(?<![^\s'"`=(\[])(?P<top>/[\w.-]+)/(?:[^\s/'"`]+/)*""")


def strip_absolute_paths(text: str) -> str:
    """Reduce absolute paths to base names. A match whose root does not exist is a division."""
    is_directory = os.path.isdir  # unlike Path's, it accepts invalid names
    return DIRECTORY_PATTERN.sub(lambda m: ".../" if is_directory(m["top"]) else m[0], text)


@dataclass(frozen=True)
class TextTable:
    title: str
    columns: list[str]
    rows: list[list[str]]
    numeric: list[bool]  # by column
    note: str = ""
    terminal: bool = True


@dataclass(frozen=True)
class FigureReference:
    file: str
    title: str
    caption: str


@dataclass(frozen=True)
class ReportPage:
    name: str
    study: str
    status: str
    facts: str  # such as the seed, in a line
    headline: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # errors and violated `expect` rules
    warnings: list[str] = field(default_factory=list)
    tables: list[TextTable] = field(default_factory=list)
    pictures: list[FigureReference] = field(default_factory=list)
    title: str = ""
    description: str = ""
    basis: list[str] = field(default_factory=list)  # the model, its evaluations and error sources

    @property
    def heading(self) -> str:
        return " ".join(self.title.split()) or self.name

    @property
    def paragraphs(self) -> list[str]:
        """The description, split at blank lines."""
        return [text.strip() for text in re.split(r"\n\s*\n", self.description) if text.strip()]

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> ReportPage:
        tables = [TextTable(**table) for table in data["tables"]]
        pictures = [FigureReference(**picture) for picture in data["pictures"]]
        return cls(**{**data, "tables": tables, "pictures": pictures})
