import csv
import time

import psutil
import pytest

from numeth_cli.errors import RunError, SpecError


def build_spec(model, samples=4, **extra_keys):
    inputs = {"x": {"low": 1, "high": 2}}
    return {
        "study": "mc run",
        "seed": 1,
        "samples": samples,
        "inputs": inputs,
        "model": model,
    } | extra_keys


def read_samples(outcome):
    with (outcome.directory / "samples.csv").open() as file:
        return list(csv.DictReader(file))


def test_steps_share_a_directory_with_templates_files_and_standard_input(run_spec, write):
    write("factor.txt", "3")
    write("mesh.sh", "cat deck.inp factor.txt - > mesh.txt")
    write("solve.awk", 'NR == 1 {x = $1} END {printf "y = %.17g\\n", x + $1 > "out.txt"}')
    model = {
        "command": ["sh mesh.sh", "awk -f solve.awk mesh.txt"],
        "templates": {"deck.inp": "deck.template"},
        "files": ["factor.txt"],
        "stdin": "\n{x}",
        "outputs": {"y": {"file": "out.txt", "pattern": r"y = (\S+)"}},
        "keep": "out.txt",
    }
    write("deck.template", "{x}\n")
    outcome = run_spec(build_spec(model))
    assert all(float(row["y"]) == 2 * float(row["x"]) for row in read_samples(outcome))
    assert [path.name for path in (outcome.directory / "work" / "1").iterdir()] == ["out.txt"]


def test_label_is_one_argument_without_shell_expansion(run_spec, write, tmp_path):
    write("count.sh", "#!/bin/sh\necho $# ${#1}")
    label = f"a b; touch {tmp_path}/touched $(x)"
    inputs = {"x": {"levels": [label]}}
    outcome = run_spec(
        build_spec({"command": "./count.sh {x}", "outputs": ["n", "m"]}, inputs=inputs)
    )
    assert (outcome["outputs.n.mean.value"], outcome["outputs.m.mean.value"]) == (1, len(label))
    assert not (tmp_path / "touched").exists()


def test_integers_are_formatted_without_decimal_point(run_spec, write):
    write("add.sh", "#!/bin/sh\necho $(($1 + $2 + $3 - $1))")
    inputs = {"n": {"low": 1, "high": 9, "integer": True}, "k": 10, "m": {"levels": [4]}}
    outcome = run_spec(
        build_spec({"command": "./add.sh {n} {k} {m}", "outputs": "y"}, inputs=inputs)
    )
    assert outcome["outputs.y.mean.value"] == 14


def test_a_supplied_file_is_not_taken_for_an_output(run_spec, write):
    write("out.txt", "1")
    model = {"command": "true {x}", "files": "out.txt", "outputs": {"y": {"file": "out.txt"}}}
    with pytest.raises(RunError, match=r"did not write out\.txt"):
        run_spec(build_spec(model))


def test_a_failure_shows_inputs_status_and_errors_and_keeps_its_directory(
    run_spec, write, tmp_path
):
    write("crash.sh", "echo half > partial.txt; echo mesh is tangled >&2; exit 7")
    with pytest.raises(RunError, match=r"(?s)x = 1\.\d+.*exit status 7.*mesh is tangled"):
        run_spec(build_spec({"command": "sh crash.sh {x}", "outputs": "y"}))
    assert list(tmp_path.glob("runs/*/work/1/partial.txt"))


def test_timeout_kills_process_tree(run_spec, write, tmp_path):
    write("hang.sh", f"sleep 100 & echo $! > {tmp_path}/child; wait")
    with pytest.raises(RunError, match="timeout"):
        run_spec(
            build_spec({"command": "sh hang.sh {x}", "outputs": "y", "timeout": 0.5}), workers=1
        )
    child = int((tmp_path / "child").read_text())
    for _ in range(100):
        if not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie":
            return
        time.sleep(0.05)
    pytest.fail("the program's child is still running")


def test_retries_recover_from_transient_failure(run_spec, write, tmp_path):
    write("flaky.sh", f"mkdir {tmp_path}/tried-$1 2>/dev/null && exit 1; echo $1")
    spec = build_spec({"command": "sh flaky.sh {x}", "outputs": "y"}, execution={"retries": 1})
    assert run_spec(spec)["failed_evaluations"] == 0


def test_skipped_failures_widen_a_probability_both_ways(run_spec, write):
    write("partial.sh", "case $1 in 1.[0-2]*) exit 1;; esac; echo $1")
    model = {"command": "sh partial.sh {x}", "outputs": "y"}
    spec = build_spec(
        model, 100, execution={"on_failure": "skip"}, probabilities={"low": "y < 1.3"}
    )
    outcome = run_spec(spec, report=True)
    assert 15 < outcome["failed_evaluations"] < 45
    assert outcome["probabilities.low.low"] < 0.01
    assert outcome["probabilities.low.high"] > outcome["failed_evaluations"] / 100
    assert (outcome.directory / "figures" / "failures.png").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [("echo {xx}", "names no input"), ("echo 1", "reaches no"), ("echo {x} | cat", "shell")],
)
def test_invalid_command_is_rejected_before_evaluation(run_spec, command, message):
    with pytest.raises(SpecError, match=message):
        run_spec(build_spec({"command": command, "outputs": "y"}))


def test_a_dakota_driver_with_fixed_names_and_order_may_exit_1(run_spec, write):
    write(
        "driver", "#!/bin/sh\nawk 'NR == 2 {print $1, \"y\"}' in.dat > $DAKOTA_RESULTS_FILE; exit 1"
    )
    options = {"parameters_file": "in.dat", "order": ["k", "x"]}
    model = {"command": "./driver", "protocol": "dakota", "dakota": options, "outputs": "y"}
    outcome = run_spec(build_spec(model, inputs={"x": {"low": 1, "high": 2}, "k": 7.5}))
    assert outcome["outputs.y.mean.value"] == 7.5


def test_a_private_file_is_used_and_hashed_but_never_copied(run_spec, write):
    write("licence.key", "31415926535")
    model = {"command": "sh -c 'wc -c < licence.key' {x}", "outputs": "y", "keep": True}
    outcome = run_spec(build_spec(model | {"files": "licence.key", "private": "licence.key"}))
    assert outcome["outputs.y.mean.value"] == 11
    files = [path for path in outcome.directory.rglob("*") if path.is_file()]
    assert not any(b"31415926535" in path.read_bytes() for path in files)
    assert "licence.key" in (outcome.directory / "manifest.json").read_text()


def test_a_function_that_raises_shows_only_the_users_frames(run_spec, write):
    write("model.py", "def inner(x):\n    return x / 0\ndef f(x):\n    return inner(x)")
    with pytest.raises(
        RunError, match=r"(?s)ZeroDivisionError.*model\.py:4.*model\.py:2"
    ) as caught:
        run_spec(build_spec({"python": "model.py:f"}))
    assert "function.py" not in str(caught.value)


def test_worker_crash_fails_one_evaluation(run_spec, write):
    write("model.py", "import os\ndef f(x):\n    return os._exit(9) if x > 1.9 else x")
    spec = build_spec({"python": "model.py:f"}, 30, execution={"on_failure": "skip"})
    points = run_spec(spec | {"model": {"expression": "x"}})
    crash_count = sum(float(row["x"]) > 1.9 for row in read_samples(points))
    assert run_spec(spec)["failed_evaluations"] == crash_count > 0


def test_each_evaluation_has_its_own_seed_whatever_the_workers(run_spec, write):
    write("model.py", "def f(x, seed):\n    return {'s': seed}")
    one, three = (run_spec(build_spec({"python": "model.py:f"}, 20), workers=n) for n in (1, 3))
    assert read_samples(one) == read_samples(three)
    assert len({row["s"] for row in read_samples(one)}) == 20


def test_a_vectorised_function_agrees_with_its_formula(run_spec, write):
    write("model.py", "def f(x):\n    print('chatter')\n    return {'y': x * x}")
    vectorised = run_spec(build_spec({"python": "model.py:f", "vectorized": True}, 70_000))
    formula = run_spec(build_spec({"expression": "x * x"}, 70_000))
    for key in ("value", "std_error", "low", "high", "error_sources"):
        path = f"outputs.y.mean.{key}"
        assert vectorised[path] == pytest.approx(formula[path])


def test_failure_message_includes_stdout(run_spec, write):
    write("crash.sh", "echo NEGATIVE JACOBIAN; exit 4")
    with pytest.raises(RunError, match="NEGATIVE JACOBIAN"):
        run_spec(build_spec({"command": "sh crash.sh {x}", "outputs": "y"}))


def test_file_name_as_stdin_is_rejected(run_spec, write):
    write("deck.inp", "1")
    with pytest.raises(SpecError, match="under `files`"):
        run_spec(build_spec({"command": "echo {x}", "stdin": "deck.inp", "outputs": "y"}))


def test_pages_show_no_absolute_path_and_no_private_code(run_spec, write, tmp_path):
    write("model.py", "def f(x):\n    return 31415926535 * open('/usr/nowhere/table.txt')")
    spec = build_spec({"python": "model.py:f", "private": "model.py", "derived": {"z": "y /x/2"}})
    with pytest.raises(RunError):
        run_spec(spec, report=True)
    (run,) = (tmp_path / "runs").iterdir()
    for page in ((run / name).read_text() for name in ("summary.md", "report.html")):
        assert "model.py:2" in page and ".../table.txt" in page
        assert "/usr/" not in page and "31415926535" not in page
    assert "y /x/2" in (run / "report.html").read_text()


def test_worker_exit_is_detected_while_children_run(run_spec, write):
    write(
        "model.py", "import os, time\ndef f(x):\n    os._exit(3) if os.fork() else time.sleep(60)"
    )
    with pytest.raises(RunError, match="exit status 3"):
        run_spec(build_spec({"python": "model.py:f", "timeout": 30}))


def test_workers_share_hash_seed(run_spec, write):
    write("model.py", "def f(x): return hash('steel') % 1000")
    outcome = run_spec(build_spec({"python": "model.py:f"}, 20), workers=2)
    assert len({row["y"] for row in read_samples(outcome)}) == 1


def test_a_function_may_annotate_with_names_that_only_a_type_checker_knows(run_spec, write):
    write("model.py", "def f(x: NDArray, k: Unit[float] = 2) -> Loads:\n    return k * x")
    rows = read_samples(run_spec(build_spec({"python": "model.py:f"}, samples=2), workers=1))
    assert all(float(row["y"]) == 2 * float(row["x"]) for row in rows)


def test_a_masked_value_is_a_failure(run_spec, write):
    write("model.py", "import numpy as np\ndef f(x):\n    return np.ma.sqrt(-x)")
    with pytest.raises(RunError, match="the output y is nan"):
        run_spec(build_spec({"python": "model.py:f"}), workers=1)


def test_traceback_keeps_user_frames_above_library_frames(run_spec, write):
    write("model.py", "import json\ndef f(x):\n    return json.loads('')")
    with pytest.raises(RunError, match=r"JSONDecodeError.*\n  model\.py:3.*\nFix"):
        run_spec(build_spec({"python": "model.py:f"}), workers=1)


@pytest.mark.filterwarnings("error")
def test_change_to_lazily_imported_external_module_is_detected(run_spec, write):
    write("lib/law.py", "K = 2")
    text = "import sys\nsys.path.append('../lib')\ndef f(x):\n    '\\d'\n    import law\n"
    write("study/model.py", text + "    return law.K * x")
    spec = build_spec({"python": "study/model.py:f"}, samples=2)
    run_spec(spec, workers=1)
    write("lib/law.py", "K = 3")
    with pytest.raises(SpecError, match=r"law\.py"):
        run_spec(spec, reuse="latest")


def test_a_fortran_backtrace_does_not_hide_its_message(run_spec, write):
    frames = "".join(f"#{n}  0x7f99c2a223b9 in ???\n\tat start.c:58\n" for n in range(12))
    write("error.txt", f"Fortran runtime error: End of file\n\nBacktrace:\n{frames}")
    write("solve.sh", "cat error.txt >&2; exit 2")
    model = {"command": "sh solve.sh {x}", "files": "error.txt", "outputs": ["y"]}
    with pytest.raises(RunError, match="End of file"):
        run_spec(build_spec(model))


def test_supplied_directory_includes_symlinked_directories(run_spec, write, tmp_path):
    write("library/steel.txt", "210")
    write("case/solve.sh", "cat case/materials/steel.txt")
    (tmp_path / "case/materials").symlink_to(tmp_path / "library")
    model = {"command": "sh case/solve.sh {x}", "files": "case", "outputs": ["y"]}
    assert run_spec(build_spec(model))["outputs.y.max"] == 210


def test_symlink_cycles_copy_each_file_once(run_spec, write, tmp_path):
    write("library/steel.txt", "210")
    write("case/solve.sh", "find case -type f | wc -l")
    links = {"case/self": ".", "case/up": "..", "case/all": "../library", "library/back": "../case"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    model = {"command": "sh case/solve.sh {x}", "files": "case", "outputs": ["y"]}
    assert run_spec(build_spec(model))["outputs.y.max"] == 2


def test_a_posix_class_in_a_pattern_is_rejected(run_spec):
    model = {"command": "echo {x}", "outputs": {"y": {"pattern": "([[:digit:].]+)"}}}
    with pytest.raises(SpecError, match=r"write \\d"):
        run_spec(build_spec(model))


def test_bisection_isolates_the_failures_of_a_vectorised_function(run_spec, write):
    write("model.py", "def f(x):\n    assert (x < 0.75).all()\n    return x")
    spec = build_spec({"python": "model.py:f", "vectorized": True}, samples=16, sampler="lhs")
    spec |= {"inputs": {"x": {"low": 0, "high": 1}}, "execution": {"on_failure": "skip"}}
    rows = read_samples(run_spec(spec))
    assert [row["y"] for row in rows] == [row["x"] * (float(row["x"]) < 0.75) for row in rows]
    assert 0 < sum(not row["y"] for row in rows) < len(rows)


def test_output_that_changes_its_size_is_rejected(run_spec, write):
    write("model.py", "def f(x): return [x] * (1 + (x > 0.5))")
    spec = build_spec({"python": "model.py:f"}, sampler="lhs")
    with pytest.raises(RunError, match=r"\{'y': \(\d,\)\} became \{'y': \(\d,\)\}"):
        run_spec(spec | {"inputs": {"x": {"low": 0, "high": 1}}})


def test_each_evaluation_starts_in_an_empty_directory(run_spec, write):
    write("solver.sh", "#!/bin/sh\nls -A | wc -l\ncase $1 in 0.[0-4]*) touch .scratch;; esac\n")
    model = {"command": "./solver.sh {x}", "outputs": ["file_count"]}
    spec = {"study": "mc run", "seed": 1, "samples": 12, "inputs": {"x": {"low": 0, "high": 1}}}
    outcome = run_spec(spec | {"model": model}, workers=2)
    assert outcome["outputs.file_count.mean.value"] == 0
    assert not (outcome.directory / "work").exists()
