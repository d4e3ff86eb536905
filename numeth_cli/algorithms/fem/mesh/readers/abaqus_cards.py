"""The syntax of an Abaqus or CalculiX deck: keyword lines, included files and data lines."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import numpy as np

from numeth_cli.algorithms.fem.mesh.readers.cell_blocks import MeshFileError
from numeth_cli.arrays import Indices, Matrix

# Maps an INPUT= value and the chain of files that includes it to a path. Raises ValueError.
IncludeResolver = Callable[[str, tuple[Path, ...]], Path]
TextReader = Callable[[Path], str]  # returns text with LF line ends

# CalculiX allows a trailing comma before data, so the next line must also look like a parameter.
_KEYWORD_LINE = re.compile(
    r"(?:[^\n]*,[ \t]*\n(?=[ \t]*(?:[a-z][\w ]*=|(?:generate|internal|unsorted)[ \t]*(?:,|$))))*"
    r"[^\n]*",
    re.IGNORECASE | re.MULTILINE,
)
_FIELD = re.compile(r'(?:"[^"]*"|[^,])+')
_MAX_GENERATED_COUNT = 10**8


@dataclass(frozen=True)
class Card:
    keyword: str  # upper case, with single spaces
    parameters: dict[str, str]
    data: str

    def build_error(self, message: str) -> MeshFileError:
        return MeshFileError(f"*{self.keyword} {message}")

    def get_required(self, name: str) -> str:
        if not self.parameters.get(name):
            raise self.build_error(f"has no {name}= parameter")
        return self.parameters[name]

    def split_rows(self) -> Iterator[list[str]]:
        """Yield the fields of each data line, without trailing blank fields."""
        for line in self.data.splitlines():
            if line := line.rstrip(", \t"):
                yield [field.replace('"', "").strip() for field in line.split(",")]

    def parse_reals(self, fields: list[str]) -> list[float]:
        """Parse Fortran reals, such as `5.d-1` and `5.-1`. A blank field is zero."""
        texts = (re.sub(r"[dD]|(?<=[\d.])(?=[+-])", "e", field) for field in fields)
        try:
            return [float(text or 0) for text in texts]
        except ValueError:
            raise self._build_row_error(fields, "comma-separated numbers") from None

    def parse_nodes(self) -> tuple[Indices, Matrix]:
        """Return labels, shape (n,), and coordinates, shape (3, n)."""
        text = self.data.upper().replace("D", "E").replace(",\n", "\n").strip()
        try:
            table = np.loadtxt(StringIO(text), delimiter=",", ndmin=2) if text else np.empty((0, 4))
        except ValueError:  # ragged rows or blank fields
            table = np.array([[*self.parse_reals(row), 0, 0, 0][:4] for row in self.split_rows()])
        is_label = (table[:, 0] >= 1) & (table[:, 0] < 2**31) & (table[:, 0] % 1 == 0)
        if not is_label.all():
            label = table[is_label.argmin(), 0]
            raise self.build_error(f"has the label {label:g}; expected 1, 2, ...")
        coordinates = table[:, 1:4].T
        return table[:, 0].astype(np.intp), np.pad(coordinates, ((0, 3 - len(coordinates)), (0, 0)))

    def parse_elements(self, node_count: int) -> Indices:
        """Return labels and nodes, shape (1 + node_count, n). An element may span lines."""
        # -1 marks the start of each line.
        text = f"-1 {self.data}\n".replace(",", " ").replace("\n", " -1 ")
        try:
            values = np.fromstring(text, dtype=np.intp, sep=" ")
        except ValueError:
            rows = (row for row in self.split_rows() if not "".join(row).isdecimal())
            raise self._build_row_error(next(rows, []), "comma-separated integers") from None
        indices = np.flatnonzero(values > 0)  # some exporters pad rows with zeros
        starts = np.append(indices[:: 1 + node_count], values.size)
        is_aligned = values[starts[1:] - 1] == -1
        is_aligned[-1:] &= indices.size % (1 + node_count) == 0
        if not is_aligned.all():
            raise self.build_error(
                f"{values[starts[is_aligned.argmin()]]} does not have the {node_count} nodes of "
                f"TYPE={self.parameters['TYPE']}"
            )
        return values[indices].reshape(-1, 1 + node_count).T

    def parse_members(self) -> tuple[Indices, list[str]]:
        """Return the labels that a set lists or generates, and its other entries."""
        if "GENERATE" in self.parameters:
            ranges = [self._generate_labels(row) for row in self.split_rows()]
            return np.concatenate([np.empty(0, dtype=np.intp), *ranges]), []
        words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|[^,\s])+', self.data)]
        labels = np.array([word for word in words if word.isdecimal()], dtype=np.intp)
        return labels, [word for word in words if not word.isdecimal()]

    def _generate_labels(self, row: list[str]) -> Indices:
        if len(row) in (2, 3) and all(field.isdecimal() for field in row):
            first, last, step = map(int, [*row, "1"][:3])
            if 0 <= last - first < step * _MAX_GENERATED_COUNT:
                return np.arange(first, last + 1, step)
        raise self._build_row_error(row, "first, last, increment for GENERATE")

    def _build_row_error(self, fields: list[str], expected: str) -> MeshFileError:
        line = ", ".join(fields)[:80]
        return self.build_error(f"has the data line {line!r}; expected {expected}")


def expand_abbreviation(word: str, names: Collection[str]) -> str:
    """Return the name that `word` spells or uniquely abbreviates, ignoring case and blanks."""
    compact = "".join(word.upper().split())
    matches = [name for name in names if name.replace(" ", "") == compact] or [
        name for name in names if len(compact) > 2 and name.startswith(compact) and " " not in name
    ]
    return matches[0] if len(matches) == 1 else " ".join(word.upper().split())


def read_cards(
    path: Path, find_include: IncludeResolver, read_text: TextReader, keywords: Collection[str]
) -> Iterator[Card]:
    """Yield the cards that have one of the `keywords`, with included files spliced in."""
    cards: list[tuple[str, dict[str, str], list[str]]] = [("", {}, [])]

    def read_file(chain: tuple[Path, ...]) -> None:
        leading_data, *sections = re.split(r"\n[ \t]*\*", f"\n{read_text(chain[-1])}")
        cards[-1][2].append(leading_data)
        for section in sections:
            if section.startswith("*"):  # a comment, which may interrupt data lines
                cards[-1][2].append(section.partition("\n")[2])
                continue
            line = next(_KEYWORD_LINE.finditer(section))[0]
            word, *fields = _FIELD.findall(line) or [""]
            pairs = (field.partition("=") for field in fields if field.strip())
            parameters = {"".join(k.upper().split()): v.strip().strip('"') for k, _, v in pairs}
            keyword = expand_abbreviation(word, [*keywords, "INCLUDE"])
            name = parameters.pop("INPUT", parameters.pop("INP", ""))
            if keyword != "INCLUDE":
                cards.append((keyword, parameters, []))
            if keyword == "INCLUDE" or (name and keyword in keywords):
                try:
                    included = find_include(name, chain)
                except ValueError as error:
                    raise MeshFileError(f"*{keyword}, INPUT={name}: {error}") from None
                if included in chain:
                    raise MeshFileError(f"*{keyword}, INPUT={name}: the file includes itself")
                read_file((*chain, included))
            cards[-1][2].append(section[len(line) :])

    read_file((path,))
    for keyword, parameters, chunks in cards:
        if keyword in keywords:
            yield Card(keyword, parameters, "\n".join(chunks).strip())
