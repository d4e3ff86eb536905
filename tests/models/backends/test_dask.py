"""A real Dask cluster on the loopback interface."""

import os
import signal
import threading
import time

import psutil
import pytest

from numeth_cli.errors import RunError
from numeth_cli.models.backends import dask

distributed = pytest.importorskip("distributed")

SOLVER = """
#!/bin/sh
echo $0 >> {log}
sleep 0.03
cat deck.inp factor.txt
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=str(tmp_path_factory.mktemp("dask")),
        silence_logs=50,
    ) as cluster:
        yield cluster


def test_a_cluster_gives_the_local_result_although_a_worker_is_killed(
    cluster, run_spec, write, tmp_path
):
    log = tmp_path / "launches"
    write("solver.sh", SOLVER.format(log=log))
    write("deck.template", "{x}\n")
    write("factor.txt", "3\n")
    spec = """
        study: mc run
        seed: 1
        samples: 40
        inputs: {x: {low: 0, high: 1}}
        model:
          command: ./solver.sh
          templates: {deck.inp: deck.template}
          files: factor.txt
          outputs: [y, factor]
        """
    worker_pid = cluster.workers[0].pid

    def kill_worker_during_run():
        while not log.exists() or len(log.read_text().split()) < 10:
            time.sleep(0.01)
        os.kill(worker_pid, signal.SIGKILL)

    kill_thread = threading.Thread(target=kill_worker_during_run, daemon=True)
    kill_thread.start()
    remote = run_spec(spec, set={"execution.scheduler": cluster.scheduler_address})
    assert not kill_thread.is_alive()
    assert str(tmp_path / "solver.sh") not in log.read_text().splitlines()  # the shipped copy ran
    assert remote.result == run_spec(spec).result


def test_vectorized_function_is_evaluated_on_a_worker(cluster, run_spec, write):
    write("model.py", "import os\ndef f(x): return {'y': 2 * x, 'pid': 0 * x + os.getpid()}")
    spec = {"study": "mc run", "seed": 1, "samples": 8, "sampler": "antithetic"}
    spec |= {"inputs": {"x": {"low": 0, "high": 1}}}
    spec |= {"model": {"python": "model.py:f", "vectorized": True}}
    remote = run_spec(spec, set={"execution.scheduler": cluster.scheduler_address})
    assert remote["outputs.y.mean.value"] == pytest.approx(1)
    assert remote["outputs.pid.mean.value"] != os.getpid()


def test_function_is_uploaded_with_local_modules(cluster, run_spec, write):
    write("helper.py", "def twice(x): return 2 * x")
    write("model.py", "import helper\ndef f(x, seed): return helper.twice(x) + seed")
    spec = {"study": "mc run", "seed": 1, "samples": 9, "model": {"python": "model.py:f"}}
    spec["inputs"] = {"x": {"low": 0, "high": 1}}
    remote = run_spec(spec, set={"execution.scheduler": cluster.scheduler_address})
    assert remote.result == run_spec(spec).result


def build_spec(cluster, command, sample_count=2):
    return {
        "study": "mc run",
        "seed": 1,
        "samples": sample_count,
        "inputs": {"x": {"low": 0, "high": 1}},
        "model": {"command": command, "outputs": ["y"]},
        "execution": {"scheduler": cluster.scheduler_address},
    }


@pytest.mark.parametrize(("variable", "expected"), [("6640", 0), ("17", 17)])
def test_workers_use_the_clients_hash_seed(
    cluster, run_spec, write, monkeypatch, variable, expected
):
    monkeypatch.setenv("PYTHONHASHSEED", variable)  # 6640 is what Dask itself sets
    write("solver.sh", "#!/bin/sh\necho $PYTHONHASHSEED\n")
    assert run_spec(build_spec(cluster, "./solver.sh {x}"))["outputs.y.mean.value"] == expected


def test_worker_without_numeth_is_reported(cluster, run_spec, monkeypatch):
    monkeypatch.setattr(dask, "REMOTE_CALL", dask.REMOTE_CALL.replace("numeth_cli", "absent"))
    with pytest.raises(RunError, match="a Dask worker cannot import numeth"):
        run_spec(build_spec(cluster, "echo {x}"))


def test_interrupt_kills_the_remote_programs(cluster, run_spec, write, tmp_path):
    log = tmp_path / "pids"
    script = f"echo $$ >> {log}\nmkdir {log}.first && kill -INT {os.getpid()}\nexec sleep 100\n"
    write("solver.sh", f"#!/bin/sh\n{script}")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run_spec(build_spec(cluster, "./solver.sh {x}"))
    signal.signal(signal.SIGINT, handler)
    deadline = time.monotonic() + 30
    while any(psutil.pid_exists(int(pid)) for pid in log.read_text().split()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_killed_worker_is_no_failure_of_the_model(cluster, run_spec, write, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    write("solver.sh", f"#!/bin/sh\nmkdir {tmp_path}/killed && kill -9 $PPID\necho $1\n")
    outcome = run_spec(build_spec(cluster, "./solver.sh {x}"), set={"execution.on_failure": "skip"})
    assert (tmp_path / "killed").exists()
    assert (outcome["evaluations"], outcome["failed_evaluations"]) == (2, 0)
