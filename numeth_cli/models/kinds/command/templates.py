"""Templates with `{name}` placeholders, for input files, arguments and standard input."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from numeth_cli.models.model import EvaluationError, Point

# `{names}` stands for the declared names that are no identifiers, such as `Temp (C)`.
PLACEHOLDER = (
    r"\{(?P<space> *)(?P<name>{names}`[^`\n]+`|[^\W\d]\w*)(?:\[(?P<at>[0-9]{1,9})\])? *"
    r"(?::(?P<format>[^{}\n\"']{0,20}))?\}"
)
WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?0?([0-9]*)")
MAX_FIELD_WIDTH = 1000


@dataclass(frozen=True)
class Placeholder:
    name: str
    index: int | None
    format: str
    line: int

    def render_value(self, point: Point) -> str:
        value = point[self.name] if self.index is None else point[self.name][self.index]
        value = value.tolist() if hasattr(value, "tolist") else value
        return " ".join(map(self._format_scalar, value if isinstance(value, list) else [value]))

    def _format_scalar(self, value: Any) -> str:
        if not self.format:
            text = str(value)
            # Fortran's fixed formats insert an implied decimal point if there is none.
            return text.replace("e", ".0e") if type(value) is float and "." not in text else text
        if self.format.endswith("d") and isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            text = format(value, self.format)
        except ValueError:
            message = f"{{{self.name}:{self.format}}} cannot show {value!r}; change the format"
            raise EvaluationError(message) from None
        if 0 < self.width < len(text):
            message = f"{text} overflows the field {{{self.name}:{self.format}}}; widen it"
            raise EvaluationError(message)
        return text

    @property
    def width(self) -> int:
        match = WIDTH.match(self.format)
        return int(match[1] or 0) if match else 0

    def has_valid_format(self) -> bool:
        if any(int(digits) > MAX_FIELD_WIDTH for digits in re.findall("[0-9]+", self.format)):
            return False
        for sample in (1.0, 1, ""):
            try:
                return isinstance(format(sample, self.format), str)
            except ValueError:
                continue
        return False


class Template:
    """`{{` and its matching `}}` are literal braces, as are braces that enclose no name."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self.segments: list[str | Placeholder] = []
        doubled: list[bool] = []  # for each brace that is open
        position, line = 0, 1
        declared = "".join(f"{re.escape(name)}|" for name in names if not name.isidentifier())
        token_pattern = re.compile(r"\{\{|" + PLACEHOLDER.replace("{names}", declared) + "|[{}]")
        while match := token_pattern.search(text, position):
            self.segments.append(text[position : match.start()])
            line += text.count("\n", position, match.start())
            position = match.end()
            name = (match["name"] or "").strip("`")
            if name and (not match["space"] or name in names):
                index = None if match["at"] is None else int(match["at"])
                self.segments.append(Placeholder(name, index, match["format"] or "", line))
                continue
            self.segments.append("{" if match[0] == "{{" else match[0])
            if match[0] in ("{", "{{"):
                doubled.append(match[0] == "{{")
            elif match[0] == "}" and doubled and doubled.pop() and text.startswith("}", position):
                position += 1
        self.segments = [each for each in (*self.segments, text[position:]) if each]

    @property
    def placeholders(self) -> list[Placeholder]:
        return [segment for segment in self.segments if isinstance(segment, Placeholder)]

    def render_text(self, point: Point) -> str:
        return "".join([p if isinstance(p, str) else p.render_value(point) for p in self.segments])

    def render_arguments(self, point: Point) -> list[str]:
        """Return one argument, or one per element if the template is a single vector."""
        text = self.render_text(point)
        match self.segments:
            case [Placeholder(name, index=None)] if getattr(point[name], "shape", None):
                return text.split()
        return [text]
