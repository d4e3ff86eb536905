"""python -m benchmarks [TOPIC...]: run topics, record their tables, and regenerate the summary."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.records import write_sections
from benchmarks.summary import write_pages


def list_topics():
    paths = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return [path.stem for path in paths if "\ndef run(" in path.read_text(encoding="utf-8")]


if __name__ == "__main__":
    match sys.argv[1:] or list_topics():
        case [name]:
            print(write_sections(name, import_module(f"benchmarks.{name}").run()), flush=True)
            write_pages()
        case names:  # each in a fresh process, so that one's memory is not counted in the next
            command = [sys.executable, "-m", "benchmarks"]
            if failed_topics := [name for name in names if subprocess.call([*command, name])]:
                sys.exit(f"Failed topics: {', '.join(failed_topics)}")
