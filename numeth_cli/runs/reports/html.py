"""report.html: a self-contained page without scripts."""

from base64 import b64encode
from html import escape
from pathlib import Path

from numeth_cli import __version__
from numeth_cli.runs.reports.page import FigureReference, ReportPage, TextTable

STYLESHEET_PATH = Path(__file__).with_name("report.css")
CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
MAX_EXPANDED_ROWS = 25  # longer tables are collapsed


def to_html(page: ReportPage, spec: str, directory: Path) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">
<title>{escape(page.heading)} · {escape(page.study)}</title>
<style>{STYLESHEET_PATH.read_text(encoding="utf-8")}</style>
</head>
<body>
{render_results(page, directory)}
<section><h2>The spec as run</h2><pre>{escape(spec)}</pre></section>
<footer>numeth {__version__}. A figure after ± is one standard error.</footer>
</body>
</html>
"""


def render_results(page: ReportPage, directory: Path) -> str:
    """Return the part of the page that a notebook shows too."""
    headline_html = "".join(f"<p>{escape(line)}</p>" for line in page.headline)
    basis_html = "".join(f"<li>{escape(line)}</li>" for line in page.basis)
    headline_html += basis_html and f'<ul class="basis">{basis_html}</ul>'
    facts = " · ".join([page.status.capitalize(), *[page.name] * bool(page.title), page.facts])
    main_tables = [table for table in page.tables if table.terminal]
    detail_tables = [table for table in page.tables if not table.terminal]
    return f"""<header>
<p class="kicker">numeth {escape(page.study)}</p>
<h1>{escape(page.heading)}</h1>
<p class="facts">{escape(facts)}</p>
{"".join(f'<p class="description">{escape(text)}</p>' for text in page.paragraphs)}
</header>
{headline_html and f'<section class="answer">{headline_html}</section>'}
{_render_messages("problems", page.problems)}
{_render_messages("warnings", page.warnings)}
{"".join(map(_render_table, main_tables))}
{"".join(_render_figure(figure, directory) for figure in page.pictures)}
{"".join(map(_render_table, detail_tables))}"""


def _render_messages(kind: str, messages: list[str]) -> str:
    items = "".join(f"<li>{escape(message)}</li>" for message in messages)
    return items and f'<section class="{kind}"><h2>{kind.title()}</h2><ul>{items}</ul></section>'


def _render_table(table: TextTable) -> str:
    def render_row(cells: list[str], tag: str) -> str:
        classes = [' class="number"' * numeric for numeric in table.numeric]
        elements = [f"<{tag}{k}>{escape(c)}</{tag}>" for k, c in zip(classes, cells, strict=False)]
        return f"<tr>{''.join(elements)}</tr>\n"

    head = f"<thead>{render_row(table.columns, 'th')}</thead>" if table.columns else ""
    body = "".join(render_row(cells, "td") for cells in table.rows)
    html = body and f'<div class="scroll"><table>{head}<tbody>{body}</tbody></table></div>'
    if len(table.rows) > MAX_EXPANDED_ROWS:
        html = f"<details><summary>Show {len(table.rows)} rows</summary>{html}</details>"
    note = table.note and f'<p class="note">{escape(table.note)}</p>'
    return f"<section><h2>{escape(table.title)}</h2>{html}{note}</section>\n"


def _render_figure(figure: FigureReference, directory: Path) -> str:
    path = directory / "figures" / Path(figure.file).name
    if path.is_symlink() or not path.is_file():
        return ""
    title, data = escape(figure.title), b64encode(path.read_bytes()).decode()
    caption = figure.caption and f'<p class="note">{escape(figure.caption)}</p>'
    image = f'<img alt="{title}" src="data:image/png;base64,{data}">'
    return f"<section><h2>{title}</h2>{image}{caption}</section>\n"
