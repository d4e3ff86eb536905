"""summary.md."""

import re

from numeth_cli.runs.reports.page import ReportPage, TextTable


def _escape_markup(text: str) -> str:
    markup_pattern = r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)|^[#+=-](?![\d.])"
    return re.sub(markup_pattern, r"\\\g<0>", " ".join(text.split()))


def _render_table(table: TextTable) -> str:
    if not table.columns:
        items = (": ".join(map(_escape_markup, filter(None, row))) for row in table.rows)
        return "\n".join(f"- {item}" for item in items)
    delimiter_row = ["---:" if numeric else "---" for numeric in table.numeric]
    header, *body = [list(map(_escape_markup, row)) for row in (table.columns, *table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiter_row, *body))


def to_markdown(page: ReportPage) -> str:
    parts = [f"# {_escape_markup(page.heading)}", f"`{page.study}`, {page.status}; {page.facts}"]
    parts += map(_escape_markup, [*page.paragraphs, *page.headline])
    parts.append("\n".join(f"- {_escape_markup(line)}" for line in page.basis))
    for title, messages in (("Problems", page.problems), ("Warnings", page.warnings)):
        if messages:
            parts += [
                f"## {title}",
                "\n".join(f"- {_escape_markup(message)}" for message in messages),
            ]
    for table in page.tables:
        parts += [
            f"## {_escape_markup(table.title)}",
            _render_table(table) if table.rows else "",
            _escape_markup(table.note),
        ]
    parts += [f"![{_escape_markup(figure.title)}]({figure.file})" for figure in page.pictures]
    return "\n\n".join(filter(None, parts)) + "\n"
