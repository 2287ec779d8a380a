import csv
import io
import json

import pytest

import dimos_policy as dp
from dimos_policy.progress import printable
from tests.support.stored import unpack

CELLS = {
    "fine\r=1+1": "fine\n=1+1",
    "one\r\ntwo": "one\ntwo",
    "\r=1+1": "'\n=1+1",
    "\x1b=1+1": "'=1+1",
    "\x00@SUM(A1)": "'@SUM(A1)",
    "\t-2+3": "'\t-2+3",
    "=1": "'=1",
    "-1.5": "-1.5",
    'a "b", c': 'a "b", c',
}


@pytest.mark.parametrize("answer", CELLS)
def test_an_answer_stays_in_its_cell_and_is_never_a_formula(tmp_path, answer):
    results = unpack("1.0-track", tmp_path) / "suite/results.jsonl"
    rows = [json.loads(line) | {"answer": answer} for line in results.read_text().splitlines()]
    results.write_text("".join(json.dumps(row) + "\n" for row in rows))
    table = dp.export(results.parent, "csv")
    # As it is saved, and as the command prints it.
    for text in (table, printable(table)):
        assert [row["answer"] for row in csv.DictReader(io.StringIO(text, newline=""))] == [CELLS[answer]] * 4
