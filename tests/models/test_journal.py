"""Long vectors in the journal."""

import json
import sqlite3
from contextlib import closing

import numpy as np

from numeth_cli.models.journal import JOURNAL_FILE_NAME, Journal
from numeth_cli.models.stored_arrays import decode_values, encode_values

TIMES = np.linspace(0, 1, 1000)


def test_vectors_are_binary_shared_and_readable_after_closing(tmp_path):
    keys = [(encode_values({"k": float(k), "t": TIMES}), 0) for k in range(50)]
    with closing(Journal(tmp_path, writable=True)) as journal:
        for k, key in enumerate(keys):
            journal.add_evaluation("model", key, {"y": np.sin(k + TIMES), "peak": 1.0})
    assert (tmp_path / JOURNAL_FILE_NAME).stat().st_size < 1.2 * 51 * TIMES.nbytes
    with closing(Journal(tmp_path, writable=False)) as journal:
        outcomes = journal.read_successes("model")
    assert list(outcomes) == keys
    np.testing.assert_array_equal(outcomes[keys[7]]["y"], np.sin(7 + TIMES))
    np.testing.assert_array_equal(decode_values(next(iter(outcomes))[0])["t"], TIMES)


def test_inline_vectors_of_an_older_journal_match_new_keys(tmp_path):
    row = json.dumps({"k": 2.0, "t": TIMES.tolist()}), json.dumps({"y": (2 * TIMES).tolist()})
    with closing(sqlite3.connect(tmp_path / JOURNAL_FILE_NAME)) as database, database:
        database.execute("CREATE TABLE evaluations (model, inputs, repeat, outcome)")
        database.execute("INSERT INTO evaluations VALUES ('model', ?, 0, ?)", row)
    with closing(Journal(tmp_path, writable=False)) as journal:
        outcome = journal.read_outcomes("model")[encode_values({"t": TIMES, "k": 2.0}), 0]
    np.testing.assert_array_equal(outcome["y"], 2 * TIMES)
