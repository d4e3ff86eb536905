"""Timings of every study's starter spec, through the command line and the Python API."""

import time

from benchmarks.harness import Section, measure_numeth, run_numeth
from numeth_cli.catalogue import STUDIES, get_starter_directory


def run():
    specs = [get_starter_directory(study) / f"{study.replace(' ', '-')}.yaml" for study in STUDIES]
    # Processes come first: a child's peak memory counts this one's, which the API's runs raise.
    timings = [(measure_numeth(spec), measure_numeth(spec, report=True)) for spec in specs]
    rows = []
    for study, spec, (without_report, with_report) in zip(STUDIES, specs, timings, strict=True):
        run_numeth(spec)  # warm-up, which excludes imports from the timing
        start = time.perf_counter()
        run_numeth(spec)
        in_process = time.perf_counter() - start
        seconds = [with_report.seconds, without_report.seconds, in_process]
        rows.append([f"`{study}`", *seconds, round(with_report.megabytes)])
    method = (
        "Seconds for the spec that `numeth new` writes. The API's is a second call, with no report."
    )
    columns = ["Study", "With its report", "`--no-report`", "`numeth_cli.run`", "MB"]
    return [Section("Small runs", method, columns, rows)]
