"""python -m benchmarks.summary: regenerate docs/benchmarks.md and the README's headlines.

benchmarks/summary.yaml selects the cells of the recorded tables that they quote.
"""

import re
from pathlib import Path

import yaml

from benchmarks.records import format_table, read_results

ROOT = Path(__file__).parent.parent
COLUMNS = ["Job", "numeth", "Peer"]
GENERATED_PATTERN = re.compile(r"(?<=<!-- benchmarks -->\n).*?(?=<!-- end -->\n)", re.S)
REFERENCE_PATTERN = re.compile(r"\{(?:([^{}@]+)@)?([^{}]+)\}")


def select_cells(section, row_prefix, column):
    """Return `column` of the rows whose leading cells are `row_prefix`, separated by ` | `."""
    leading_cells = row_prefix.split(" | ") if row_prefix else []
    rows = [row for row in section.rows if row[: len(leading_cells)] == leading_cells]
    if not rows or column not in section.columns:
        raise LookupError(
            f"summary.yaml: {section.title!r} has no row {row_prefix!r} with column {column!r}"
        )
    return [row[section.columns.index(column)] for row in rows]


def format_range(cells):
    """Return the only cell, or the least and the greatest of several."""
    if len(set(cells)) == 1:
        return cells[0]
    ordered = sorted(cells, key=lambda cell: float(cell.replace(",", "").rstrip("%x")))
    return f"{ordered[0]} to {ordered[-1]}"


def fill_headline(headline, sections):
    """Return the cells of a summary row, with each `{column}` or `{row@column}` replaced."""
    section = sections[headline.get("section", 0)]

    def replace_reference(match):
        return format_range(select_cells(section, match[1] or headline.get("row"), match[2]))

    templates = (headline.get(key, "") for key in ("job", "numeth", "peer"))
    return [REFERENCE_PATTERN.sub(replace_reference, template) for template in templates]


def format_methods(topic, sections, headlines):
    """Return a list item with the methods of the first section and of those that are quoted."""
    indices = sorted({0, *(headline.get("section", 0) for headline in headlines)})
    methods = " ".join(f"*{sections[i].title}.* {sections[i].method}" for i in indices)
    return f"- [`{topic}`](../benchmarks/results/{topic}.md). {methods}\n"


def format_generated_parts():
    """Return the generated text of each page, by path."""
    results = read_results()
    headlines = yaml.safe_load((ROOT / "benchmarks/summary.yaml").read_text(encoding="utf-8"))
    rows, readme_rows, methods = [], [], []
    for topic in dict.fromkeys([*headlines, *results]):
        if topic not in results:
            continue
        methods.append(format_methods(topic, results[topic], headlines.get(topic, [])))
        for headline in headlines.get(topic, []):
            cells = fill_headline(headline, results[topic])
            rows.append([*cells, f"`{topic}`"])
            if headline.get("readme"):
                readme_rows.append(cells)
    summary = format_table([*COLUMNS, "Topic"], rows)
    return {
        ROOT / "docs/benchmarks.md": f"{summary}\n## Methods\n\n{''.join(methods)}",
        ROOT / "README.md": format_table(COLUMNS, readme_rows),
    }


def write_pages():
    for path, text in format_generated_parts().items():
        before, after = GENERATED_PATTERN.split(path.read_text(encoding="utf-8"))
        path.write_text(before + text + after, encoding="utf-8")


if __name__ == "__main__":
    write_pages()
