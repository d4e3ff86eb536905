"""An evaluation leaves no process or private file behind, and shares no random state."""

import json
import subprocess
import sys
import time

import psutil
import pytest

from numeth_cli.errors import RunError, SpecError

# One child stays in the process group, and one becomes a daemon in a session of its own.
DAEMON = 'import subprocess as s; print(s.Popen(["sleep", "60"], start_new_session=True).pid)'
START_CHILDREN = f"sleep 60 & echo $! >> {{0}}\n{sys.executable} -S -c '{DAEMON}' >> {{0}}\n"


def build_spec(model, inputs=None, samples=2):
    inputs = inputs or {"x": {"low": 1, "high": 2}}
    return {"study": "mc run", "seed": 1, "samples": samples, "inputs": inputs, "model": model}


def wait_until(predicate):
    deadline = time.monotonic() + 30
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_children(pid_file):
    pids = pid_file.read_text().split()
    assert len(pids) >= 2
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("kind", ["command", "python"])
def test_children_of_a_successful_evaluation_are_killed(run_spec, write, tmp_path, kind):
    write("solve.sh", START_CHILDREN.format(tmp_path / "pids") + "echo 1")
    write("model.py", "import os\ndef f(x):\n    return os.system('sh solve.sh')")
    program = {"command": "sh solve.sh {x}", "outputs": "y"}
    run_spec(build_spec(program if kind == "command" else {"python": "model.py:f"}), workers=1)
    wait_for_children(tmp_path / "pids")


def test_a_server_started_by_one_step_serves_the_next(run_spec, write):
    write("start.sh", "sleep 60 & echo $! > pid")
    write("query.sh", "kill -0 $(cat pid) && echo 1")
    model = {"command": ["sh start.sh {x}", "sh query.sh"], "outputs": "y"}
    assert run_spec(build_spec(model))["outputs.y.max"] == 1


def test_a_killed_run_leaves_no_child_and_no_private_file(write, tmp_path):
    write("licence.key", "31415926535")
    write("solve.sh", START_CHILDREN.format(tmp_path / "pids") + f"touch {tmp_path}/ready; wait")
    model = {"command": "sh solve.sh {x}", "outputs": "y"}
    model |= {"files": "licence.key", "private": "licence.key"}
    write("spec.yaml", json.dumps(build_spec(model)))
    code = "import numeth_cli; numeth_cli.run('spec.yaml', workers=1, out='runs')"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as process:
        try:
            wait_until((tmp_path / "ready").exists)
            (copy,) = tmp_path.glob("runs/*/work/1/licence.key")
        finally:
            process.kill()
    wait_for_children(tmp_path / "pids")
    wait_until(lambda: not copy.exists())


def test_a_programs_copy_of_a_private_file_is_removed(run_spec, write, tmp_path):
    write("licence.key", "31415926535")
    write("solve.sh", "mkdir backup; mv licence.key backup/old; exit 1")
    model = {"command": "sh solve.sh {x}", "outputs": "y"}
    with pytest.raises(RunError):
        run_spec(build_spec(model | {"files": "licence.key", "private": "licence.key"}))
    files = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    assert not any(b"31415926535" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    "source",
    [
        "import random\ndef f(x):\n    import numpy as np\n"
        "    return {'a': np.random.rand(), 'b': random.random()}",
        "import numpy as np\nnp.random.seed(0)\nrng = np.random.default_rng(0)\n"
        "def f(x):\n    return {'a': np.random.rand(), 'b': rng.random()}",
    ],
)
def test_shared_generators_do_not_depend_on_workers(run_spec, write, source):
    write("model.py", source)
    spec = build_spec({"python": "model.py:f"}, samples=8)
    serial, parallel = (
        (run_spec(spec, workers=count).directory / "samples.csv").read_text() for count in (1, 2)
    )
    assert serial == parallel
    values = [value for row in serial.splitlines()[1:] for value in row.split(",")[-2:]]
    assert len(set(values)) == 16


@pytest.mark.parametrize(
    ("definition", "number_format", "is_lossy"),
    [
        ({"low": 1e-12, "high": 2e-12}, ".10f", True),
        ({"low": 1e-12, "high": 1, "scale": "log"}, ".6f", True),
        ({"dist": "normal", "mean": 1000, "std": 0.01}, ".3e", True),
        ({"levels": [1.0001, 1.0002]}, ".2f", True),
        ({"levels": ["steel", "stone"]}, ".2", True),
        (0.004, ".2f", True),
        ({"dist": "normal", "mean": 0, "std": 1}, ".4f", False),
        ({"low": 1, "high": 9, "integer": True}, ".0f", False),
        (0.25, ".2f", False),
    ],
)
def test_lossy_number_format_is_rejected(run_spec, definition, number_format, is_lossy):
    model = {"command": f"echo {{x}} {{k:{number_format}}}", "outputs": ["a", "b"]}
    spec = build_spec(model, {"x": {"low": 1, "high": 2}, "k": definition})
    if is_lossy:
        with pytest.raises(SpecError, match="loses the input"):
            run_spec(spec)
    else:
        assert run_spec(spec)["failed_evaluations"] == 0


@pytest.mark.parametrize("definition", [{"start": 2}, {"low": 0, "high": 10}])
def test_a_format_may_not_coarsen_a_design_variable(run_spec, definition):
    model = {"command": "echo {x:.2f}", "outputs": "y"}
    spec = {"study": "opt minimize", "inputs": {"x": definition}, "model": model, "objective": "y"}
    with pytest.raises(SpecError, match="loses the input"):
        run_spec(spec)


def test_children_are_killed_at_the_timeout(run_spec, write, tmp_path):
    write("solve.sh", START_CHILDREN.format(tmp_path / "pids") + "wait")
    with pytest.raises(RunError, match="timeout"):
        run_spec(
            build_spec({"command": "sh solve.sh {x}", "outputs": "y", "timeout": 1}), workers=1
        )
    wait_for_children(tmp_path / "pids")


def test_optimizer_step_exceeds_format_resolution(run_spec, write):
    write("bowl.awk", 'BEGIN {printf "%.17g", (ARGV[1] - 3.3)^2 + (ARGV[2] - 4.4)^2}')
    inputs = {"x": {"low": 0, "high": 10, "start": 1}, "z": {"low": 0, "high": 10, "start": 2}}
    model = {"command": "awk -f bowl.awk {x} {z:.3f}", "outputs": "y"}
    outcome = run_spec(
        {"study": "opt minimize", "inputs": inputs, "model": model, "objective": "y"}
    )
    assert outcome["optimum.z"] == pytest.approx(4.4, abs=0.01)


def test_fit_step_exceeds_format_resolution(run_spec, write):
    write("data.csv", "t,y\n0,3.4\n1,7.6\n2,12.0\n3,16.6")  # 3.3 + 4.4 t, and orthogonal residuals
    write("line.awk", 'BEGIN {for (t = 0; t < 4; t++) printf "%.17g ", ARGV[1] + ARGV[2] * t}')
    inputs = {"a": {"low": 0, "high": 10, "start": 1}, "b": {"low": 0, "high": 10, "start": 2}}
    model = {"command": "awk -f line.awk {a} {b:.3f}", "outputs": "y[4]"}
    spec = {"study": "opt fit", "data": "data.csv", "inputs": inputs, "model": model}
    outcome = run_spec(spec | {"observations": {"y": {"column": "y"}}})
    assert outcome["parameters.b.value"] == pytest.approx(4.4, abs=0.01)
