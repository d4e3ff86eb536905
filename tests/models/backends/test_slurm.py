"""The SLURM backend, against the real one-node cluster that `.ci/slurm` starts."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from numeth_cli.errors import RunError, SpecError
from numeth_cli.models.backends.slurm import backend

CONFIGURATION = Path(os.environ.get("SLURM_CONF", os.devnull))
pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(
        not (CONFIGURATION.is_file() and "ClusterName=numeth-test" in CONFIGURATION.read_text()),
        reason="needs the cluster of .ci/slurm",
    ),
]
# It blocks while the file `blocked` exists.
SOLVER = """
#!/bin/sh
cd {directory}
echo "$1 ${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID" >> launches
mkdir running.$$
ls -d running.* | wc -l >> concurrency
while [ -e blocked ]; do sleep 0.05; done
rmdir running.$$
[ ! -e broken ] && echo $1
"""


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_command(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Campaign:
    """A spec of a program, and records of its submissions and launches."""

    def __init__(self, directory, write):
        self.directory, self._write = directory, write
        write("solver.sh", SOLVER.format(directory=directory))
        self.wrap_client("sbatch", '$REAL "$@" && echo "$@" >> submissions')

    def wrap_client(self, name, script):
        real = shutil.which(name, path=os.defpath)
        self._write(f"bin/{name}", f"#!/bin/sh\ncd {self.directory}\nREAL={real}\n{script}\n")

    def build_spec(self, sample_count, workers=2, **options):
        return {
            "study": "mc run",
            "seed": 1,
            "samples": sample_count,
            "inputs": {"x": {"low": 0, "high": 1}},
            "model": {"command": "./solver.sh {x}", "outputs": ["y"]},
            "execution": {"workers": workers, "slurm": options},
        }

    def start_blocked(self, spec):
        """Start numeth, and return its process once all its workers are busy."""
        (self.directory / "blocked").touch()
        self._write("spec.yaml", json.dumps(spec))
        process = self.start_numeth("mc", "run", "spec.yaml")
        wait_until(lambda: len(self.read_lines("concurrency")) == spec["execution"]["workers"])
        return process

    def start_numeth(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "numeth_cli", *arguments, "--json", "--no-report"],
            cwd=self.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish_run(self, process):
        """Unblock the jobs, check the mean against the launched points, and return stderr."""
        (self.directory / "blocked").unlink()
        stdout, stderr = process.communicate(timeout=90)
        assert process.returncode == 0, stderr
        result, points = json.loads(stdout), {float(x) for x, _ in self.launches}
        assert (result["evaluations"], result["failed_evaluations"]) == (len(points), 0)
        assert result["outputs"]["y"]["mean"]["value"] == pytest.approx(sum(points) / len(points))
        assert not (self.directory / "runs/.slurm").exists()
        return stderr

    def read_lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []

    @property
    def launches(self):
        return [line.split() for line in self.read_lines("launches")]

    @property
    def array_sizes(self):
        text = "\n".join(self.read_lines("submissions"))
        return [int(last_index) + 1 for last_index in re.findall(r"--array=0-(\d+)", text)]

    def list_states(self):
        rows = run_command("squeue", "--noheader", "--array", "--format=%T %Z").splitlines()
        return sorted(row.split()[0] for row in rows if str(self.directory) in row)


@pytest.fixture
def campaign(tmp_path, write, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("NUMETH_RUNS", str(tmp_path / "runs"))
    monkeypatch.setattr(backend, "MIN_POLL_INTERVAL", 0.1)
    yield Campaign(tmp_path, write)
    (tmp_path / "blocked").unlink(missing_ok=True)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGHUP])
def test_resumed_run_reattaches_to_queued_and_running_jobs(campaign, tmp_path, signal_number):
    process = campaign.start_blocked(campaign.build_spec(4))
    process.send_signal(signal_number)
    process.communicate()
    assert campaign.list_states() == ["PENDING"] * 2 + ["RUNNING"] * 2
    with closing(sqlite3.connect(next(tmp_path.glob("runs/*/journal.sqlite")))) as database:
        ((array_id,),) = database.execute("SELECT DISTINCT array_id FROM jobs")
    assert len(run_command("squeue", "--noheader", "--array", "-j", array_id).splitlines()) == 4
    resumed = campaign.start_numeth("runs", "resume")
    assert "reattached to 4" in resumed.stderr.readline()
    campaign.finish_run(resumed)
    assert campaign.array_sizes == [4]
    assert len(campaign.launches) == 4


def test_jobs_that_finish_after_a_kill_during_sbatch_are_collected(campaign, write, tmp_path):
    campaign.wrap_client("sbatch", '$REAL "$@" && echo "$@" >> submissions; kill -9 $PPID')
    process = campaign.start_blocked(campaign.build_spec(2))
    process.communicate()
    (tmp_path / "blocked").unlink()
    wait_until(lambda: not campaign.list_states())
    campaign.wrap_client("squeue", "")  # as after MinJobAge
    (tmp_path / "blocked").touch()
    campaign.finish_run(campaign.start_numeth("runs", "resume"))
    assert campaign.array_sizes == [2]


def test_ctrl_c_cancels_the_jobs(campaign):
    process = campaign.start_blocked(campaign.build_spec(3))
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    wait_until(lambda: not campaign.list_states())
    assert len(campaign.launches) == 2
    campaign.finish_run(campaign.start_numeth("runs", "resume"))
    assert campaign.array_sizes == [3, 3]


def test_run_stops_when_its_jobs_are_cancelled_from_outside(campaign):
    process = campaign.start_blocked(campaign.build_spec(4, workers=1))
    run_command("scancel", campaign.launches[0][1].partition("_")[0])
    assert "cancelled outside numeth" in process.communicate(timeout=60)[1]
    assert (process.returncode, campaign.array_sizes) == (3, [4])


def test_preempted_and_requeued_jobs_are_no_failures(campaign, tmp_path):
    process = campaign.start_blocked(campaign.build_spec(2, requeue=True))
    run_command("scontrol", "requeue", campaign.launches[0][1])
    wait_until(lambda: campaign.list_states() == ["PENDING", "RUNNING"])
    urgent_options = ["--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"]
    run_command("sbatch", "--chdir=/", *urgent_options)
    wait_until(lambda: len(campaign.launches) >= 3)
    assert "ended as PREEMPTED" in campaign.finish_run(process)
    assert campaign.array_sizes == [2, 1]
    assert len(campaign.launches) == 4


def test_job_that_reaches_its_time_limit_is_resubmitted(campaign):
    process = campaign.start_blocked(campaign.build_spec(2, time="00:01:00"))
    # The shortest limit is a minute, and the controller checks the limits every 30 s.
    run_command("scontrol", "update", f"JobId={campaign.launches[0][1]}", "EndTime=now+1")
    wait_until(lambda: len(campaign.launches) >= 3)
    assert "ended as TIMEOUT" in campaign.finish_run(process)
    assert sum(campaign.array_sizes) == len(campaign.launches)


def test_repeated_time_limits_stop_the_run_although_failures_are_skipped(campaign, run_spec):
    campaign.wrap_client("sbatch", '$REAL --hold "$@" && echo "$@" >> submissions')
    campaign.wrap_client("squeue", '$REAL "$@" | sed s/PENDING/TIMEOUT/')
    spec = campaign.build_spec(2, **{"job-name": "limited"})
    with pytest.raises(RunError, match=r"ended as TIMEOUT .* execution\.slurm\.time"):
        run_spec(spec, set={"execution.on_failure": "skip"})
    run_command("scancel", "--state=PENDING")
    assert campaign.array_sizes == [2, 2, 2]


def test_arrays_respect_the_clusters_limits_and_survive_its_outages(campaign, run_spec, tmp_path):
    rejection = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    timeout = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
    campaign.wrap_client(
        "sbatch",
        f"[ $(echo >> attempts; wc -l < attempts) -le 5 ] && {{ {rejection}; }}\n"
        '$REAL "$@" || exit; echo "$@" >> submissions\n'
        f"mkdir unanswered 2>/dev/null && {{ {timeout}; }}; true",
    )
    campaign.wrap_client("squeue", f'mkdir outage && {{ {timeout}; }}; $REAL "$@"')
    text = f'it\'s "$(touch {tmp_path}/executed)"\n#SBATCH --hold'
    spec = campaign.build_spec(12, workers=3, comment=text)
    remote = run_spec(spec)
    assert sum(campaign.array_sizes) == 12
    assert len(campaign.launches) == 12
    assert max(map(int, campaign.read_lines("concurrency"))) <= 3
    assert not (tmp_path / "executed").exists()
    assert remote.result == run_spec(spec, set={"execution.slurm": None}).result


def test_function_gives_the_local_result_although_results_appear_late(
    campaign, run_spec, write, monkeypatch
):
    visible = threading.Event()
    read_statuses, list_indices = backend.SlurmClient.read_statuses, backend.list_finished_indices

    def read_statuses_before_results(client, names, history=[]):  # noqa: B006
        statuses = read_statuses(client, names)
        history.append(all(status.state == "COMPLETED" for status in statuses.values()))
        if sum(history) > 3:
            visible.set()
        return statuses

    monkeypatch.setattr(backend.SlurmClient, "read_statuses", read_statuses_before_results)
    monkeypatch.setattr(
        backend,
        "list_finished_indices",
        lambda path: list_indices(path) if visible.is_set() else (),
    )
    write("model.py", "def f(x, seed): return {'y': x + seed, 'hash': hash('a') % 97}")
    spec = campaign.build_spec(9, workers=4) | {"model": {"python": "model.py:f"}}
    assert run_spec(spec).result == run_spec(spec, set={"execution.slurm": None}).result
    assert sum(campaign.array_sizes) == 9
    assert max(campaign.array_sizes) <= 8  # MaxArraySize


def test_failure_cancels_the_queued_jobs_and_keeps_its_files(campaign, run_spec, tmp_path):
    (tmp_path / "broken").touch()
    with pytest.raises(RunError, match="ended with exit status 1"):
        run_spec(campaign.build_spec(8, workers=1))
    assert len(campaign.launches) < 8
    assert "PENDING" not in campaign.list_states()
    assert list(tmp_path.glob("runs/*/work/1/numeth-commands.txt"))


def test_rejected_options_are_reported(campaign, run_spec):
    with pytest.raises(RunError, match="invalid partition specified: absent"):
        run_spec(campaign.build_spec(2, partition="absent"))
    with pytest.raises(SpecError, match=r"execution\.slurm\.arr: is controlled by numeth"):
        run_spec(campaign.build_spec(2, arr="1-9"))
    assert not campaign.array_sizes
