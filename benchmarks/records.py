"""The latest full tables of each topic, stored as Markdown in benchmarks/results/TOPIC.md."""

import re
from pathlib import Path

from benchmarks.harness import Section

RESULTS_DIRECTORY = Path(__file__).parent / "results"
SECTION_PATTERN = re.compile(
    r"^## (.+?)\n\n(.+?) \(`make bench TOPICS=\w+`\)\n\n((?:\|[^\n]*\n)+)", re.M | re.S
)


def format_cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value).replace("|", r"\|")


def format_table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(format_cell, line))} |\n" for line in lines)


def write_sections(topic, sections):
    """Replace the results of `topic`, and return their Markdown."""
    text = "\n".join(
        f"## {section.title}\n\n{section.method} (`make bench TOPICS={topic}`)\n\n"
        + format_table(section.columns, section.rows)
        for section in sections
    )
    (RESULTS_DIRECTORY / f"{topic}.md").write_text(text, encoding="utf-8")
    return text


def read_sections(path):
    """Return the sections of a results file, with every cell as text."""
    sections = []
    for title, method, table in SECTION_PATTERN.findall(path.read_text(encoding="utf-8")):
        columns, _, *rows = (line[2:-2].split(" | ") for line in table.splitlines())
        sections.append(Section(title, method, columns, rows))
    return sections


def read_results():
    """Return the sections of every recorded topic, by topic."""
    return {path.stem: read_sections(path) for path in sorted(RESULTS_DIRECTORY.glob("*.md"))}
