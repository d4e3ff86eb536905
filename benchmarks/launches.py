"""The evaluator's overhead per evaluation, measured with trivial models."""

import tempfile
from pathlib import Path

from benchmarks.harness import Section, measure_numeth, measure_process

COUNT = 4000


def run():
    xargs = measure_process(["sh", "-c", f"seq {COUNT} | xargs -P2 -n1 /bin/echo > /dev/null"])
    rows = [["`xargs -P2 /bin/echo`, keeping nothing", COUNT, xargs.seconds, COUNT / xargs.seconds]]
    with tempfile.TemporaryDirectory() as directory:
        function, template = Path(directory, "model.py"), Path(directory, "deck.template")
        function.write_text("def f(x): return x")
        template.write_text("LOAD {x}\n")
        deck = {"command": "cat deck", "templates": {"deck": str(template)}}
        models = {
            "`/bin/echo {x}`": ({"command": "/bin/echo {x}", "outputs": "y"}, COUNT),
            "A template and a pattern": (deck | {"outputs": {"y": {"pattern": r"D (.*)"}}}, COUNT),
            "A per-point function": ({"python": f"{function}:f"}, 10 * COUNT),
            "A vectorised function": ({"python": f"{function}:f", "vectorized": True}, 10**7),
        }
        for title, (model, count) in models.items():
            spec = {"study": "mc run", "samples": count, "inputs": {"x": {"low": 0, "high": 1}}}
            seconds = measure_numeth(spec | {"model": model}, "--workers", 2).seconds
            rows.append([title, count, seconds, count / seconds])
    method = "Whole `mc run` processes with two workers. All but the last journal every evaluation."
    return [
        Section("The evaluator", method, ["Model", "Evaluations", "Seconds", "Each second"], rows)
    ]
