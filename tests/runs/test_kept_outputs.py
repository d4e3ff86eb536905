"""A forgotten or mistaken output is read from kept files, with no launch."""

import pytest

from numeth_cli.errors import RunError, SpecError

SCRIPT = """
echo launch >> {log}
echo "y = $1"
echo "area = $(($1 * $1)) cube = $(($1 * $1 * $1))" > table.txt
[ $1 != 3 ] || exit {status}
"""
Y, AREA = {"pattern": r"y = (\S+)"}, {"file": "table.txt", "pattern": r"area = (\S+)"}


@pytest.fixture
def run_program(run_spec, write, tmp_path):
    """Return the outcome for x = 1 to 4, and the number of launches so far."""

    def run_program(outputs, keep=True, status=0, **options):
        write("solver.sh", SCRIPT.format(log=tmp_path / "log", status=status))
        spec = {
            "study": "doe design",
            "inputs": {"x": {"levels": [1, 2, 3, 4]}},
            "model": {"command": "sh solver.sh {x:.0f}", "outputs": outputs, "keep": keep},
            "design": {"method": "full_factorial"},
            "execution": {"on_failure": "skip"},
        }
        outcome = run_spec(spec, **options)
        rows = (outcome.directory / "design.csv").read_text().splitlines()
        columns = dict(
            zip(
                rows[0].split(","), zip(*(r.split(",") for r in rows[1:]), strict=True), strict=True
            )
        )
        values = {k: sorted(float(x) for x in columns[k] if x) for k in outputs}
        return values, len((tmp_path / "log").read_text().split())

    return run_program


@pytest.mark.parametrize("keep", [True, "*.txt"])
def test_new_output_is_read_from_kept_files(run_program, keep):
    run_program({"y": Y}, keep)
    values, launch_count = run_program({"y": Y, "area": AREA}, keep, reuse="latest")
    assert (values, launch_count) == ({"y": [1, 2, 3, 4], "area": [1, 4, 9, 16]}, 4)


def test_corrected_pattern_replaces_the_values(run_program):
    run_program({"area": AREA | {"pattern": r"cube = (\S+)"}})
    assert run_program({"area": AREA}, reuse="latest") == ({"area": [1, 4, 9, 16]}, 4)


def test_evaluations_that_failed_on_a_pattern_are_recovered(run_program, tmp_path):
    with pytest.raises(RunError):
        run_program({"y": {"pattern": r"z = (\S+)"}}, keep=False)
    assert run_program({"y": Y}, keep=False, reuse="latest") == ({"y": [1, 2, 3, 4]}, 4)


def test_files_of_a_crashed_program_are_not_read(run_program):
    run_program({"y": Y}, status=1)
    assert run_program({"area": AREA}, status=1, reuse="latest") == ({"area": [1, 4, 16]}, 5)


def test_reuse_without_kept_files_is_refused(run_program):
    run_program({"y": Y}, keep=False)
    with pytest.raises(SpecError, match="no files were kept"):
        run_program({"y": Y, "area": AREA}, reuse="latest")


def test_files_takes_globs(run_spec, write, assert_verified):
    for name, text in {
        "deck/a.inp": "1",
        "deck/b.inp": "2",
        "deck/c.bak": "4",
        "deck/d/e.inp": "8",
    }.items():
        write(name, f"{text}\n")
    write("sum.sh", "cat *.* d/* | awk -v x=$1 '{s += $1} END {print s + 0 * x}'")
    model = {"command": "sh sum.sh {x}", "outputs": "y", "files": "deck/**/*.inp"}
    spec = {"study": "mc run", "inputs": {"x": {"low": 0, "high": 1}}, "samples": 2}
    outcome = run_spec(spec | {"model": model})
    assert outcome["outputs.y.mean.value"] == 11
    assert_verified(outcome.directory)
    with pytest.raises(SpecError, match="no file matches"):
        run_spec(spec | {"model": model | {"files": "deck/*.dat"}})
