"""Dakota drivers. Expected values are from Dakota 6.16, and from its later source for JSON."""

import json

import pytest

from numeth_cli.errors import RunError, SpecError

INPUTS = {
    "c": 3.0,
    "s": {"dist": "discrete", "values": ["x"]},
    "p": {"dist": "poisson", "mu": 3},
    "w": {"dist": "weibull", "shape": 2, "scale": 1},
    "a": {"low": 100, "high": 101},
    "b": {"dist": "normal", "mean": 1, "std": 0.1},
}
ORDER = ["b", "a", "w", "p", "s", "c"]


def build_spec(command, inputs=INPUTS, **options):
    model = {"command": command, "protocol": "dakota", "outputs": ["f"], "keep": True}
    model |= {"dakota": options}
    return {"study": "mc run", "seed": 1, "samples": 2, "inputs": inputs, "model": model}


def read_parameters(run_spec, write, file_format):
    write("driver", "#!/bin/sh\necho 1 > $2")
    outcome = run_spec(build_spec("./driver", format=file_format))
    return (outcome.directory / "work/1/params.in").read_text()


def test_variables_are_listed_by_type(run_spec, write):
    lines = read_parameters(run_spec, write, "standard").splitlines()
    assert [line.split()[1] for line in lines[:7]] == ["variables", *ORDER]


def test_aprepro_parameters(run_spec, write):
    lines = read_parameters(run_spec, write, "aprepro").splitlines()
    assert lines[0] == "                    { DAKOTA_VARS     =                      6 }"
    assert lines[5].split() == ["{", "s", "=", '"x"', "}"]
    assert lines[8] == "                    { ASV_1:f         =                      1 }"


def test_json_parameters(run_spec, write):
    parameters = json.loads(read_parameters(run_spec, write, "json"))
    assert [variable["label"] for variable in parameters["variables"]] == ORDER
    assert parameters["variables"][-1] == {"label": "c", "value": 3.0}
    assert parameters["responses"] == [{"label": "f", "active_set": 1}]


def test_drivers_are_summed_with_tokens_and_helpers_on_the_path(run_spec, write):
    write("helper", "#!/bin/sh\necho 10")
    write("first", "#!/bin/sh\ntest $# = 4 -a $2 = -iparams.in && helper > $1")
    write("second", "#!/bin/sh\nprintf '#!/bin/sh\\necho 1.5' > made; chmod +x made; made > $2")
    outcome = run_spec(build_spec(["./first {RESULTS} -i{PARAMETERS}", "./second"]), workers=1)
    assert outcome["outputs.f.mean.value"] == 11.5


def test_each_driver_must_write_its_results(run_spec, write):
    write("driver", "#!/bin/sh\necho 1 > $2")
    with pytest.raises(RunError, match=r"did not write results\.out\.1"):
        run_spec(build_spec(["true", "./driver"]))


def test_values_for_another_variable_order_are_not_reused(run_spec, write):
    write("driver", "#!/bin/sh\nawk 'NR == 2 {print $1}' $1 > $2")
    run_spec(build_spec("./driver", {"a": 1.0, "b": 2.0, "c": INPUTS["a"]}))
    with pytest.raises(SpecError, match="order of the Dakota variables"):
        run_spec(build_spec("./driver", {"c": INPUTS["a"], "b": 2.0, "a": 1.0}), reuse="latest")
