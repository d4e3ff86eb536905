"""Run the manual's example specs, and rewrite the result under each: `make docs`.

An example is a `yaml` block that starts with `study:` and is followed by a `text` block. Its paths
are relative to the repository's root. Arguments name pages; the default is all of them.
"""

import contextlib
import re
import sys
import tempfile
import textwrap
from pathlib import Path

import numeth_cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PATTERN = re.compile(
    r"(?P<opening>^```yaml\n(?P<spec>study:(?:(?!^```).)*)^```\n\n```text\n).*?(?=^```)",
    re.S | re.M,
)
LINE_WIDTH = 100


def extract_specs(page):
    return [match["spec"] for match in EXAMPLE_PATTERN.finditer(page.read_text(encoding="utf-8"))]


def get_local_overrides(spec_text):
    """Return the overrides that run a SLURM example locally, which gives the same result."""
    return {"execution": None} if "slurm:" in spec_text else {}


def run_example(spec_text):
    """Return the headline that `numeth run` prints for `spec_text`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in ("configs", "docs"):
            Path(name).symlink_to(ROOT / name)
        Path("spec.yaml").write_text(spec_text, encoding="utf-8")
        overrides = get_local_overrides(spec_text)
        headline = numeth_cli.run(
            "spec.yaml", set=overrides, out="runs", report=False
        ).page.headline
    return "".join(
        f"{textwrap.fill(line, LINE_WIDTH, break_on_hyphens=False)}\n" for line in headline
    )


def rewrite_results(page):
    text = EXAMPLE_PATTERN.sub(
        lambda match: match["opening"] + run_example(match["spec"]),
        page.read_text(encoding="utf-8"),
    )
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for path in [Path(argument).resolve() for argument in sys.argv[1:]] or PAGES:
        rewrite_results(path)
