"""Dakota's `global_reliability` (EGRA) on a limit state of standard normal inputs."""

import os
import re
import resource
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

EXECUTABLE = shutil.which(os.environ.get("DAKOTA", "dakota"))
INPUT = """
method global_reliability u_gaussian_process seed {seed} max_iterations {iterations}
  response_levels 0 distribution cumulative
variables normal_uncertain {dimension} means {dimension}*0 std_deviations {dimension}*1
interface fork analysis_drivers 'sh driver.sh' parameters_file 'x.txt' results_file 'g.txt'
responses response_functions 1 no_gradients no_hessians
"""
# This process evaluates g through two named pipes, since starting Python for each call is slow.
DRIVER = "cat x.txt > request; cat response > g.txt\n"


def serve_evaluations(directory, problem, points):
    while words := (directory / "request").read_text().split():
        points.append([float(word) for word in words[2 : 2 + 2 * problem.dimension : 2]])
        (directory / "response").write_text(f"{problem.g(np.array(points[-1:]))[0]:.17g}\n")


def estimate_probability(problem, seed, max_evaluations, cpu_seconds):
    """Return the calls and the probability, which is None after an error or a timeout."""
    dimension, points = problem.dimension, []
    iterations = max_evaluations - (dimension + 1) * (dimension + 2) // 2
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        text = INPUT.format(seed=seed, iterations=iterations, dimension=dimension)
        (directory / "study.in").write_text(text)
        (directory / "driver.sh").write_text(DRIVER)
        for pipe in ("request", "response"):
            os.mkfifo(directory / pipe)
        server = threading.Thread(target=serve_evaluations, args=(directory, problem, points))
        server.start()
        command = [EXECUTABLE, "-i", "study.in"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
            resource.prlimit(process.pid, resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
            output = process.communicate()[0]
        (directory / "request").write_text("")
        server.join()
    match = re.search(r"Response Level\s+Probability Level.*?\n[-\s]+\n\s*\S+\s+(\S+)", output)
    return len(points), float(match[1]) if match else None
