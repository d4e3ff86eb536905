"""A reference to a run resolves to the run that the user means, or is refused."""

import pytest

from numeth_cli.errors import RunError, SpecError
from numeth_cli.runs.storage.stored import StoredRun

INPUTS = {"x": {"low": 0, "high": 1}}
FIT = {
    "study": "rsm fit",
    "name": "fit",
    "inputs": INPUTS,
    "design": {"method": "sobol", "runs": 8},
}
SAMPLE = {"study": "mc run", "samples": 10, "inputs": INPUTS, "model": {"expression": "x"}}


@pytest.mark.parametrize("names", [("T+5", "T-5"), ("a b", "a-b"), ("n" * 70, "n" * 71)])
def test_names_with_one_directory_suffix_stay_distinct(names, run_spec, tmp_path):
    first = run_spec(SAMPLE | {"name": names[0]}).directory
    with pytest.raises(SpecError, match="no run"):
        StoredRun.from_reference(names[1], tmp_path / "runs")
    second = run_spec(SAMPLE | {"name": names[1]}).directory
    assert [StoredRun.from_reference(name, tmp_path / "runs").path for name in names] == [
        first,
        second,
    ]


@pytest.mark.parametrize("reference", ["fit", "latest"])
def test_reference_never_falls_back_to_older_run(reference, run_spec, tmp_path):
    def sample_surrogate(run):
        return run_spec(SAMPLE | {"name": "fit", "model": {"surrogate": str(run)}})

    older = run_spec(FIT | {"model": {"expression": "x"}}).directory
    sample_surrogate(reference)
    sample_surrogate(reference)  # the newest run is now of a study that fits no surrogate
    with pytest.raises(RunError):
        run_spec(FIT | {"model": {"expression": "log(x - 2)"}})
    with pytest.raises(SpecError, match="status 'failed'"):
        sample_surrogate(reference)
    (
        StoredRun.from_reference("latest", tmp_path / "runs").path / "result.json"
    ).unlink()  # as after SIGKILL
    with pytest.raises(SpecError, match="status 'unfinished'"):
        sample_surrogate(reference)
    assert sample_surrogate(older)["status"] == "done"


def test_the_posterior_of_a_failed_calibration_is_rejected(run_spec, write, tmp_path):
    write("data.csv", "t,y\n1,2\n2,4\n")
    spec = """
        study: bayes calibrate
        method: laplace
        data: data.csv
        inputs: {k: {dist: normal, mean: 2, std: 1}}
        model: {expression: k*sqrt(t)}
        observations: {y: {column: y, error: additive, std: 1}}
        predict: {at: [{t: -1}]}
    """
    with pytest.raises(RunError):
        run_spec(spec)
    (posterior,) = tmp_path.glob("runs/*/posterior.csv")
    for reference in ("spec", str(posterior.parent)):
        with pytest.raises(SpecError, match="status 'failed'"):
            run_spec(SAMPLE | {"inputs": {"k": {"from": reference}}, "model": {"expression": "k"}})
