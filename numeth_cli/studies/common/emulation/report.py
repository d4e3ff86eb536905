"""What an emulator did, as fields of the result and as a table."""

from dataclasses import replace
from typing import Any

from numeth_cli.algorithms.surrogates.active_learning import StopReason
from numeth_cli.results import Result, Table
from numeth_cli.studies.common.emulation.emulator import Emulator
from numeth_cli.studies.common.error_report import list_accuracy_rows

_STOP_DESCRIPTIONS = {
    StopReason.CONVERGED: "the surrogate was precise enough",
    StopReason.MAX_EVALUATIONS: "the budget was spent",
    StopReason.NO_CANDIDATES: "no further run would help",
}


def summarize_emulator(emulator: Emulator) -> dict[str, Any]:
    """Return the `surrogate` field of a result."""
    data, kriging = emulator.data, emulator.model.kriging
    summary: dict[str, Any] = {
        "training_runs": int(data.is_successful.sum()),
        "reused_runs": emulator.reused_count,
        "failed_runs": int((~data.is_successful).sum()),
        "inputs": [factor.name for factor in kriging.factors if factor.name],
        "relative_errors": emulator.compute_relative_errors(),
        "stop_reason": emulator.stop_reason.name.lower(),
    }
    if kriging.low_fidelity:
        is_used = any(each.model.low_fidelity is not None for each in kriging.components)
        summary["low_fidelity"] = {"points": len(kriging.low_fidelity[0]), "used": is_used}
    return summary


def build_emulator_table(emulator: Emulator) -> Table:
    summary = summarize_emulator(emulator)
    rows = [
        *list_accuracy_rows(summary),
        ["Stopped because", _STOP_DESCRIPTIONS[emulator.stop_reason]],
    ]
    if low := summary.get("low_fidelity"):
        conclusion = (
            "which improve the fit" if low["used"] else "unused: they do not improve the fit"
        )
        rows.append(["Low-fidelity runs", f"{low['points']:,}, {conclusion}"])
    note = "A Gaussian process stands in for the model. Its errors are cross-validated RMSEs."
    return Table("Surrogate", rows=rows, note=note)


def add_emulator_report(result: Result, emulator: Emulator) -> Result:
    values = result.values | {"surrogate": summarize_emulator(emulator)}
    return replace(result, values=values, tables=[*result.tables, build_emulator_table(emulator)])
