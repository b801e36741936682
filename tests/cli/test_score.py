import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kmstream as km


def test_by_hand(cli):
    # Clean runs 4, 6+, 5+ and 8+; delays 2 and 1.
    Path("mine.csv").write_text("Length,alarm,change\n10,3,\n6,-1,NaN\n10,7.0,5\n10,9,8\n")
    scores = cli.json("score", "mine.csv", "--deadline", 1)["detectors"]["mine"]
    assert scores["arl"]["mean"] == 4 + 0.75 * 4
    assert (scores["add"]["mean"], scores["detected_within"]) == (1.5, 0.5)
    assert "≥ 7" in cli("score", "mine.csv").stdout


@pytest.mark.parametrize("convention", ["kmstream", "paper"])
def test_many_batches(cli, convention):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 100, 300_000)
    alarms, changes = rng.integers(-1, lengths), rng.integers(-1, lengths)
    pq.write_table(pa.table({"alarm": alarms, "change": changes, "length": lengths}), "a.parquet")
    found = cli.json("score", "a.parquet", "--convention", convention)["detectors"]["a"]
    whole = km.score(alarms, changes, lengths, convention)
    assert (found["arl"]["mean"], found["add"]["mean"]) == (whole.arl.mean, whole.add.mean)


def test_the_published_table(cli, shared):
    flags = "--by", "detector", "--by", "threshold", "--convention", "paper"
    found = cli.json("score", shared / "expected/wisdm_alarms.csv", *flags)["detectors"]
    rows = list(csv.DictReader((shared / "expected/wisdm_published.csv").read_text().splitlines()))
    assert len(found) == len(rows) == 20
    for row in rows:
        scores = found[f"detector={row['detector']}, threshold={row['threshold']}"]
        assert scores["arl"]["mean"] == pytest.approx(float(row["km_arl"]), abs=1e-9)
        assert scores["add"]["mean"] == pytest.approx(float(row["km_add"]), abs=1e-9)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("10,,10", "line 3, column 'alarm': 10 is past the last index, 9"),
        ("1.5,,10", "line 3, column 'alarm': '1.5' is not a sample index"),
        ("1,-2,10", "line 3, column 'change': '-2' is not a sample index"),
        ("1,2,", "line 3, column 'length': an empty cell is not a number of samples"),
    ],
)
def test_errors(cli, row, message):
    Path("a.csv").write_text(f"alarm,change,length\n1,,5\n{row}\n")
    assert f"a.csv, {message}" in cli.error("score", "a.csv")
