"""Lookup of evaluations in the run's own journal and in those of reused runs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from numeth_cli.arrays import Batch, get_batch_size
from numeth_cli.models.fingerprint import Fingerprint
from numeth_cli.models.journal import EvaluationKey, EvaluationOutcome, Journal
from numeth_cli.models.stored_arrays import decode_values, encode_values
from numeth_cli.models.workspace import Workspace

SEED_KEY = "(seed)"  # in the journalled inputs of a stochastic model


class EvaluationCache:
    """The known outcomes of one model. Evaluators with equal fingerprints share one cache."""

    def __init__(self, fingerprint: Fingerprint, workspace: Workspace) -> None:
        self.fingerprint = fingerprint
        # Successes only: another run's failure may be due to its timeout or its machine.
        self.reusable: dict[EvaluationKey, dict[str, Any]] = {}
        self.reused_count = 0  # of requested points that were found in `reusable`
        self.serves_reusable = True  # `runs verify` evaluates such points again
        self._workspace = workspace
        self._request_counts: Counter[str] = Counter()

    @cached_property
    def _journalled(self) -> dict[EvaluationKey, EvaluationOutcome]:
        self._workspace.journal.add_model(self.fingerprint.digest, self.fingerprint.parts)
        return self._workspace.journal.read_outcomes(self.fingerprint.digest)

    def create_key(self, point: dict[str, Any]) -> EvaluationKey:
        """Return a new key: each request for the same `point` is a separate replicate."""
        inputs = encode_values(point)
        self._request_counts[str(inputs)] += 1  # a plain string does not retain the arrays
        return inputs, self._request_counts[inputs] - 1

    def find_outcome(self, key: EvaluationKey) -> EvaluationOutcome | None:
        """Return the known outcome, if any. A reused one is copied to this run's journal."""
        outcome = self._journalled.pop(key, None)
        if (
            outcome is None
            and self.serves_reusable
            and (outcome := self.reusable.get(key)) is not None
        ):
            self.add_outcome(key, outcome)
            self.reused_count += 1
        return outcome

    def add_outcome(self, key: EvaluationKey, outcome: EvaluationOutcome) -> None:
        self._workspace.journal.add_evaluation(self.fingerprint.digest, key, outcome)

    def replace_outcomes(
        self, journal: Journal, outcomes: Iterable[tuple[dict[str, Any], EvaluationOutcome]]
    ) -> None:
        """Make these points and outcomes the model's only evaluations, after the study's end."""
        self._request_counts.clear()
        rows = {self.create_key(point): outcome for point, outcome in outcomes}
        journal.add_model(self.fingerprint.digest, self.fingerprint.parts)
        journal.add_rows(self.fingerprint.digest, rows, "evaluations", replaces=True)

    def record_batch(self, batch: Batch, outputs: Batch) -> None:
        """Journal a batch of a model that is never replayed, so that later runs can reuse it."""
        outcomes = {self.create_key(x): y for x, y in _iter_successes(batch, outputs)}
        new = {key: y for key, y in outcomes.items() if key not in self._journalled}
        self._workspace.journal.add_rows(self.fingerprint.digest, new, "evaluations")

    def add_table_rows(self, inputs: Batch, outputs: Batch) -> None:
        """Add training data. Its negative replicate numbers never match a requested point.

        NaN pads a vector that is shorter in some rows.
        """
        for index in range(get_batch_size(outputs)):
            point, outcome = _select_point(inputs, index), _select_point(outputs, index)
            outcome |= {k: y[~np.isnan(y)] for k, y in outcome.items() if np.ndim(y)}
            key, text = (encode_values(point), -1 - index), encode_values(outcome)
            while encode_values(self.reusable.setdefault(key, outcome)) != text:
                key = key[0], key[1] - 1  # a row of another table has that number

    def store_reusable(self) -> None:
        """Copy the reused evaluations into the journal, so that the run needs no other."""
        if self.reusable:
            journal, digest = self._workspace.journal, self.fingerprint.digest
            journal.add_model(digest, self.fingerprint.parts)
            if not journal.read_reused(digest):
                journal.add_rows(digest, self.reusable, "reused")

    def read_training_data(
        self,
        names: Collection[str],
        parameter_names: Collection[str] | None,
        resample_outcomes: Callable[[list[Any]], list[Any]] = list,
    ) -> tuple[Batch, Batch]:
        """Return the distinct reused evaluations that set exactly the inputs `names`.

        Inputs outside `parameter_names` cannot reach the model, and are ignored. The order does
        not depend on that of the sources.
        """
        rows = {}
        for (text, _), outcome in self.reusable.items():
            point = decode_values(text)
            point.pop(SEED_KEY, None)
            point = {
                k: v for k, v in point.items() if parameter_names is None or k in parameter_names
            }
            if point.keys() == set(names):
                row = (
                    [np.asarray(point[k]) for k in names],
                    {k: outcome[k] for k in sorted(outcome)},
                )
                numeric = [x + 0.0 if x.dtype.kind in "iu" else x for x in row[0]]  # 1 equals 1.0
                inputs_text = encode_values(dict(zip(names, numeric, strict=True)), sort_keys=False)
                rows[f"{inputs_text}{encode_values(row[1])}"] = row
        ordered = [rows[key] for key in sorted(rows)]
        resampled = zip(ordered, resample_outcomes([y for _, y in ordered]), strict=True)
        if not (successes := [(x, y) for (x, _), y in resampled if isinstance(y, dict)]):
            return {}, {}
        points, outcomes = zip(*successes, strict=True)
        output_names = [k for k in outcomes[0] if all(k in outcome for outcome in outcomes)]
        inputs = {k: np.array(x).T for k, x in zip(names, zip(*points, strict=True), strict=True)}
        inputs = {k: x + 0.0 if x.dtype.kind in "iu" else x for k, x in inputs.items()}
        return inputs, {k: np.array([y[k] for y in outcomes], float).T for k in output_names}


def _iter_successes(
    inputs: Batch, outputs: Batch
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield each point and its outputs, if those are finite and real."""
    if not any(map(np.iscomplexobj, outputs.values())):
        for i in range(get_batch_size(outputs)):
            if all(np.isfinite(y[..., i]).all() for y in outputs.values()):
                yield _select_point(inputs, i), _select_point(outputs, i)


def _select_point(batch: Batch, index: int) -> dict[str, Any]:
    return {k: x[:, index] if x.ndim > 1 else x[..., index].tolist() for k, x in batch.items()}
