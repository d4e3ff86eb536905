"""Benchmark helpers. A topic is a module of this package with `run() -> list[Section]`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

PEERS = Path(__file__).parent / "peers"
ROUNDS = int(os.environ.get("ROUNDS", 3))


@dataclass(frozen=True)
class Section:
    title: str
    method: str  # a sentence or two: what was run, and how it was judged
    columns: list[str]
    rows: list[list[object]]  # floats are shown to three digits


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    output: dict  # the JSON that the process printed, if it did


def measure_process(command, rounds=ROUNDS):
    """Return the median wall time of `command`, run in an empty directory each round."""
    times = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as errors:
            environment = os.environ | {"NUMETH_RUNS": directory}
            start = time.perf_counter()
            process = subprocess.Popen(
                [*map(str, command)],
                cwd=directory,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
            text = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            times.append(time.perf_counter() - start)
            if status:
                errors.seek(0)
                raise RuntimeError(f"{command} failed: {errors.read()[-2000:]}")
    start = text.rfind("\n{") + 1
    output = json.loads(text[start:]) if text[start:].startswith("{") else {}
    return Timing(statistics.median(times), usage.ru_maxrss / 1024, output)


def measure_numeth(spec, *options, rounds=ROUNDS, report=False):
    """`spec` is a mapping with `study`, YAML text, or a path."""
    with tempfile.TemporaryDirectory() as directory:
        path = spec.absolute() if isinstance(spec, Path) else Path(directory, "spec.yaml")
        if not isinstance(spec, Path):
            text = spec if isinstance(spec, str) else yaml.safe_dump(spec, sort_keys=False)
            path.write_text(text)
        study = yaml.safe_load(path.read_text())["study"].split()
        flags = ["--json", *options] + ["--no-report"] * (not report)
        return measure_process([sys.executable, "-m", "numeth_cli", *study, path, *flags], rounds)


def measure_peer(script, *arguments, rounds=ROUNDS):
    """A script in benchmarks/peers/."""
    return measure_process([sys.executable, PEERS / script, *arguments], rounds)


def run_numeth(spec, **options):
    """Run `spec` through the Python API, and discard its run directory."""
    import numeth_cli

    with tempfile.TemporaryDirectory() as directory:
        return numeth_cli.run(spec, out=directory, report=False, **options)
