"""`km.evaluate` from a program: on data frames, in scripts, and beside the command."""

import dataclasses
import gc
import inspect
import json
import pydoc
import subprocess
import sys
import tempfile
import threading
from datetime import timedelta
from pathlib import Path

import nbclient
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from nbformat import v4
from river import drift
from typer.testing import CliRunner

import kmstream as km
from kmstream import cli
from kmstream.detectors import Column, Limit
from kmstream.evaluation import trial
from tests import oracle

LOUD = {"loud": oracle.Loud}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame():
    """Two pumps, each with false alarms at 1 and 8, and a change at 4 that is detected at 6."""
    return pd.DataFrame(
        {
            "t": np.tile(pd.date_range("2024-01-01", periods=10, freq="min"), 2),
            "pump": np.repeat(["a", "b"], 10),
            "x": [0, 1, 0, 0, 0, 0, 1, 0, 1, np.nan] * 2,
            "bad": [i in (4, 5, 6) for i in range(10)] * 2,
        }
    )


def counts(result):
    scores = result.snapshot["loud"]
    return scores.false_alarms, scores.detections, scores.add.mean, result.snapshot.missing


def test_a_frame_of_the_skab_files_equals_the_command(shared):
    files, value = sorted(shared.glob("data/skab/valve1/*.csv")), "Volume Flow RateRMS"
    flags = f"--value={value}", "--label=anomaly", "--time=datetime", "--min-arl=400", "--json"
    printed = CliRunner().invoke(cli.app, ["evaluate", *map(str, files), *flags]).stdout
    frame = pd.concat(pd.read_csv(file, sep=";").assign(pump=str(file)) for file in files)
    keywords = {"value": value, "label": "anomaly", "time": "datetime", "min_arl": 400}
    for data in (frame, pl.from_pandas(frame), pa.table(frame)):
        result = km.evaluate(data, stream="pump", **keywords)
        assert json.loads(json.dumps(result.json())) == json.loads(printed)
    assert result.recommendation.name == json.loads(printed)["recommendation"]["name"]
    assert sum(scores.detections for scores in result.snapshot.values()) > 100


def test_the_keywords_are_the_options():
    keywords, options = (
        inspect.signature(function).parameters for function in (km.evaluate, cli.evaluate)
    )
    assert keywords.keys() - {"progress"} == options.keys() - {"context", "as_json", "full"}


@pytest.mark.parametrize(
    "form",
    [
        lambda df: df,
        lambda df: df.set_index(["pump", "t"]),
        lambda df: df.astype({"pump": "category", "x": "Float32", "bad": "boolean"}),
        lambda df: df.assign(t=df.t.dt.tz_localize("Asia/Tokyo"), x=df.x.astype("Int8")),
        lambda df: df.assign(t=df.t.dt.tz_localize("UTC").dt.as_unit("ns")),  # as pandas 2 has them
        lambda df: df.assign(t=df.t - df.t.min()),
        lambda df: df.assign(x=["0", 1, 0.0, 0, 0, 0, True, 0, 1, None] * 2, junk=[object()] * 20),
        lambda df: pl.from_pandas(df).cast({"pump": pl.Enum(["b", "a"])}),
        lambda df: pl.from_pandas(df).cast({"pump": pl.Categorical}).lazy(),
        lambda df: pa.concat_tables([pa.table(df[:7]), pa.table(df[7:])]),
        lambda df: [df[:7], pl.from_pandas(df[7:])],
    ],
)
def test_frames_of_every_make(frame, form):
    result = km.evaluate(form(frame), LOUD, value="x", label="bad", stream="pump", time="t")
    assert counts(result) == (4, 2, 120, 2)


def test_patterns_and_named_tables_with_incidents(frame):
    tables = dict(list(frame.groupby("pump")))
    for name, table in tables.items():
        table.to_parquet(f"{name}.parquet")
    incidents = pd.DataFrame({"stream": ["a", "b"], "start": 4, "end": 7})
    for data in (tables, "*.parquet", Path().glob("*.parquet"), ["a.parquet", "?.parquet"]):
        assert counts(km.evaluate(data, LOUD, value="x", incidents=incidents)) == (4, 2, 2, 2)


def test_detectors_in_every_form(frame):
    given = ["CUSUM:threshold=4,8", drift.ADWIN(), drift.ADWIN(delta=0.1), LOUD]
    names = list(km.evaluate(frame, given, value="x").snapshot)
    assert len(names) == 5
    assert {"CUSUM(threshold=8)", "ADWIN", "loud"} < set(names)


def test_the_result_prints_and_reports(frame):
    keywords = {"value": "x", "label": "bad", "stream": "pump", "time": "t"}
    result = km.evaluate(frame, LOUD, min_arl=timedelta(minutes=1), **keywords)
    assert repr(result).startswith("Unproven candidate: loud")
    assert max(map(len, repr(result).splitlines())) <= 100
    result.report("later.html")
    km.evaluate(frame, LOUD, min_arl=timedelta(minutes=1), report="at once.html", **keywords)
    assert Path("later.html").read_bytes() == Path("at once.html").read_bytes()
    assert "stream=&#x27;pump&#x27;" in Path("later.html").read_text("utf-8")


def test_the_result_is_frozen_and_shows_in_a_notebook(frame):
    result = km.evaluate(frame, {"<b>": oracle.Loud}, value="x", label="bad", stream="pump")
    assert isinstance(result, km.Evaluation)
    assert "<table" in result._repr_html_()
    assert "&lt;b&gt;" in result._repr_html_()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.holdout = None


def test_scores_outlive_their_result(frame):
    scores = km.evaluate(frame, LOUD, value="x", stream="pump").snapshot["loud"]
    gc.collect()
    assert len(scores.trace().alarms.at) == 6


def test_help_lists_the_keywords():
    assert "min_arl: 'Length | None' = None" in pydoc.plain(pydoc.render_doc(km.evaluate))


TYPED = """
from typing import assert_type
import kmstream as km

assert_type(km.evaluate("a.csv", "CUSUM", value="x", min_arl="30d"), km.Evaluation)
assert_type(km.evaluate(alarms="log.csv"), km.Evaluation)
assert_type(km.evaluate(prometheus="url", rules="rules.yml", since="30d"), km.Backtest)
km.evaluate("a.csv", valeu="x")  # type: ignore[call-overload]
km.evaluate("a.csv", value="x", runs="last")  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_mypy_knows_the_keywords_and_each_result(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    (program := tmp_path / "typed.py").write_text(TYPED)
    monkeypatch.chdir(Path(km.__file__).parents[1])
    printed, _, status = mypy.run(["--follow-imports=silent", str(program)])
    assert status == 0, printed


def test_no_samples_stay_on_disk(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ValueError, match="no column") as kept:
        km.evaluate(frame, LOUD, value="y")
    km.evaluate(frame, LOUD, value="x")
    gc.collect()
    assert kept
    assert not list(tmp_path.iterdir())


PROGRAM = """
import kmstream as km, pyarrow as pa
print("started")
class High:
    drift_detected = False
    def update(self, x): self.drift_detected = x > 0
table = pa.table({"s": [0, 0, 1, 1], "x": [0, 1, 1, 0]})
print(km.evaluate(table, High, value="x", stream="s", jobs=2).snapshot["High"].false_alarms)
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard():
    Path("script.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n2\n", "")


@pytest.mark.slow
def test_a_notebook():
    notebook = v4.new_notebook(cells=[v4.new_code_cell(PROGRAM)])
    (cell,) = nbclient.execute(notebook, kernel_name="python3").cells
    assert "".join(output.text for output in cell.outputs) == "started\n2\n"


def test_a_detector_that_cannot_be_pickled_stays_in_this_process(frame, monkeypatch):
    monkeypatch.setattr(trial, "_START_UP", 1e-9)
    lock = threading.Lock()
    detectors = {"loud": lambda: lock and oracle.Loud()}
    result = km.evaluate(frame, detectors, value="x", label="bad", stream="pump")
    assert counts(result) == (4, 2, 2, 2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_gap": 5}, "max_gap=… needs time=…"),
        ({"value": "comma"}, "give decimal='point' or decimal='comma'"),
        ({"value": "pump"}, r"data, row 0 \(from 0\), column 'pump': 'a' is not a number"),
        ({"value": []}, "value=… must name a column"),
        ({"decimal": ","}, "must be 'point' or 'comma'"),
        ({"time": "t", "time_format": "iso"}, "time_format=… must be"),
        ({"min_arls": None}, "unexpected keyword argument 'min_arls'"),
        ({"jobs": 0}, "jobs=… must be at least 1"),
        ({"data": []}, "give the data"),
        ({"data": 3}, "data must be a path"),
        ({"data": {"x": [1, 2]}}, "make it a data frame"),
    ],
)
def test_errors_name_keywords(frame, keywords, message):
    given = {"data": frame.assign(comma="1,234"), "value": "x"} | keywords
    with pytest.raises((ValueError, TypeError), match=message):
        km.evaluate(detectors=LOUD, **given)


def test_two_settings_are_compared_by_name_or_by_spec(cli):
    # Every fault passes 1 at once, and 3 two samples later.
    stream = [0, 2, 0, 0, 0, 0, 2, 2, 4, 4]
    pd.DataFrame({"x": stream * 30, "bad": ([0] * 6 + [1] * 4) * 30}).to_csv("a.csv")
    flags = "evaluate", "a.csv", "--value=x", "--label=bad"
    pair = "--compare", "Limit:high=3", "Limit(high=1)"
    found = cli.json(*flags, "--detector=Limit:high=1,2", *pair)
    assert list(found["detectors"]) == ["Limit(high=1)", "Limit(high=2)", "Limit(high=3)"]
    assert found["comparison"]["names"] == ["Limit(high=3)", "Limit(high=1)"]
    assert found["comparison"]["delay"]["mean"] == 2
    assert found["comparison"]["false_alarm_rate"]["ci"][1] < 0
    assert "is slower" in cli(*flags, "--compare", "Limit:high=3", "Limit:high=1").stdout
    assert "no detector's name" in cli.error(*flags, "--compare", "Limit:high=3", "pager")
    assert "is 2 settings" in cli.error(*flags, "--compare", "Limit:high=3,4", "CUSUM")


def test_lead_and_skip():
    table = pa.table({"x": [9, 0, 0, 0, 9, 0, 0, 0], "bad": [0, 0, 0, 0, 0, 0, 1, 1]})

    def counts(**keywords):
        result = km.evaluate(table, km.Threshold(abs, 3), value="x", label="bad", **keywords)
        return result.snapshot["Threshold"].false_alarms, result.snapshot["Threshold"].early

    assert [counts(), counts(lead=2), counts(lead=2, skip=1)] == [(2, 0), (1, 1), (0, 1)]


def test_a_sparse_column_costs_the_others_nothing():
    table = pd.DataFrame({"flow": [0.0, 9] * 10, "lab": [1.0, None] * 10, "dead": np.nan})
    snapshot = km.evaluate(table, {"flow": Column("flow") | Limit(high=3)}, value="*").snapshot
    assert (snapshot["flow"].false_alarms, snapshot.missing) == (10, 0)
    with pytest.raises(ValueError, match="no row has a number in 'dead'"):
        km.evaluate(table, "Limit:high=3", value="dead")


@pytest.mark.parametrize(("rows", "group"), [(4000, 950), (600_000, 20_001)])
def test_row_groups_keep_their_order(rows, group):
    """DuckDB 2.0.0 handed them over as its threads finished them."""
    table = pa.table({"pump": ["a"] * rows, "x": np.arange(rows, dtype=float)})
    pq.write_table(table, "ramp.parquet", row_group_size=group)
    falls = {"falls": km.detectors.Rate() | km.detectors.Limit(low=0)}
    for _ in range(3):
        snapshot = km.evaluate("ramp.parquet", falls, value="x", stream="pump").snapshot
        assert (snapshot.samples, snapshot["falls"].false_alarms) == (rows, 0)
