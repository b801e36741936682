"""A pattern takes every true sensor, and no column that restates the labels or counts the rows."""

import numpy as np
import pandas as pd
import pytest

from kmstream.evaluation.reading import from_tables
from kmstream.evaluation.recording import Scratch
from kmstream.inputs import sql
from kmstream.runs.settings import Settings

ROWS, EPOCH = 600, 1_709_294_400
FAULTS = [(100, 130), (220, 222), (300, 380), (500, 540)]
INDEX = np.arange(ROWS)


def spans(faults=FAULTS, codes=None):
    column = np.zeros(ROWS)
    for (start, end), code in zip(faults, codes or [1] * len(faults), strict=True):
        column[start:end] = code
    return column


def noise(seed=1):
    return np.random.default_rng(seed).normal(size=ROWS)


LABEL = spans()
EDGES = np.diff(LABEL, prepend=0)
CODES = spans(codes=[17, 3, 3, 250])

NO_SENSORS = {
    "a copy": LABEL,
    "inverted": 1 - LABEL,
    "true and false": LABEL > 0,
    "a code": CODES,
    "a code that is otherwise empty": np.where(LABEL, CODES, np.nan),
    "a row early": np.roll(LABEL, -1),
    "a row late": np.roll(LABEL, 1),
    "both edges": abs(EDGES),
    "signed edges": EDGES,
    "starts, a row late": np.roll(EDGES > 0, 1).astype(int),
    "starts, otherwise empty": np.where(EDGES > 0, 1, np.nan),
    "the faults so far": np.cumsum(EDGES > 0),
    "a row counter": INDEX,
    "a countdown": INDEX[::-1],
    "seconds since the start": INDEX / 10,
    "milliseconds since 1970, with a gap": 1000 * (EPOCH + INDEX + 77 * (INDEX > 50)),
}
SENSORS = {
    "perfect, with noise in faults": LABEL * (5 + noise(2)),
    "perfect, with no noise": 20.5 + 60 * LABEL,
    "a count of errors": LABEL * np.random.default_rng(3).poisson(9, ROWS),
    "a switch that lags": np.roll(LABEL, 3),
    "a switch that sees most faults": spans(FAULTS[:3]),
    "a switch that also trips alone": spans([*FAULTS, (20, 30)]),
    "a constant": np.ones(ROWS),
    "a meter's total": 1e9 + np.cumsum(np.random.default_rng(4).integers(1, 900, ROWS)),
    "a meter that runs faster in faults": np.cumsum(1 + LABEL),
    "a heartbeat that stops in faults": np.cumsum(1 - LABEL),
    "an uptime": INDEX - np.maximum.accumulate(INDEX * (EDGES > 0)),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sql, "MOST_ROWS", 101)


def table(label=LABEL, **columns):
    return pd.DataFrame({"t": EPOCH + 60 * INDEX, "x": noise(), **columns, "y": label})


def incidents(faults=FAULTS):
    return pd.DataFrame(EPOCH + 60 * np.array(faults), columns=["start", "end"])


def read(data, changes="fault", **keywords):
    keywords = {"value": "*", "time": "t", **keywords}
    if "incidents" not in keywords:
        keywords.setdefault("label", "y")
    clock = {"clock": "time", "max_gap": 1} if keywords["time"] else {}
    settings = Settings(changes=changes, **clock)
    return from_tables(data, settings, keywords, Scratch())


def long(wide):
    return wide.melt(["t", "y"], var_name="tag").dropna()


ROADS = {
    "a label column": read,
    "no times": lambda wide: read(wide.drop(columns="t"), time=None),
    "incidents": lambda wide: read(wide.drop(columns="y"), incidents=incidents()),
    "a long table": lambda wide: read(long(wide.astype(float)), sensor="tag", value="value"),
    "two streams, shuffled": lambda wide: read(
        pd.concat([wide.assign(s="a"), wide.assign(s="b")]).sample(frac=1, random_state=0),
        stream="s",
    ),
    "a table for each fault": lambda wide: read([wide[i : i + 145] for i in range(0, 580, 145)]),
}


@pytest.mark.parametrize("road", ROADS)
def test_every_sensor_is_taken_and_nothing_else(road, caplog):
    recording = ROADS[road](table(**NO_SENSORS, **SENSORS))
    assert sorted(recording.columns) == sorted(["x", *SENSORS])
    assert "'a copy'" in caplog.text
    assert "'a row counter'" in caplog.text


def test_the_readings_stay_with_their_names():
    recording = read(table(flag=LABEL, z=noise(5)))
    assert recording.columns == ["x", "z"]
    values = np.concatenate([chunk.values for chunk in recording.chunks])
    assert values.tolist() == np.column_stack([noise(), noise(5)]).tolist()


def test_a_column_that_is_named_is_taken():
    wide = table(flag=LABEL, n=INDEX, other=LABEL)
    assert read(wide, value=["*", "flag", "n"]).columns == ["x", "flag", "n"]
    assert read(wide, value=["flag", "f*"]).columns == ["flag"]
    keywords = {"sensor": "tag", "holdout": long(wide)}
    recording = read(long(wide), value=["value", "flag"], **keywords)
    assert recording.columns == recording.holdout.columns == ["flag", "x"]
    with pytest.raises(ValueError, match="'flog' names no column, and no sensor"):
        read(long(wide), value=["value", "flog"], **keywords)
    with pytest.raises(ValueError, match=r"no sensor is left.*value='flag'"):
        read(wide, value="f*")


def test_an_array_loses_its_labels_but_a_lone_series_is_taken():
    faults = pd.DataFrame(FAULTS, columns=["start", "end"])
    recording = read(np.column_stack([noise(), LABEL, noise(5)]), time=None, incidents=faults)
    assert next(iter(recording.chunks)).values[0].tolist() == [noise()[0], noise(5)[0]]
    assert len(read(LABEL, time=None, incidents=faults).columns) == 1


def test_with_few_faults_the_name_decides(caplog):
    label = spans(FAULTS[:2])
    wide = table(label, ground_fault=label, is_anomaly=label, fault_2=spans(FAULTS[:1]))
    assert read(wide.assign(anomaly_score=noise(6))).columns == [
        "x",
        "ground_fault",
        "anomaly_score",
    ]
    [doubt] = [r for r in caplog.records if "'ground_fault'" in r.message]
    assert "Left out" not in doubt.message


def test_one_incident_on_many_streams_is_little_evidence():
    up = 1 - spans(FAULTS[:1])
    pods = {f"pod-{i}": table(up=up).drop(columns="y") for i in range(5)}
    assert read(pods, incidents=incidents(FAULTS[:1]), incident_stream="*").columns == ["x", "up"]


def test_the_marks_of_shifts_are_left_out():
    wide = table(mark=EDGES > 0, regime=np.cumsum(EDGES > 0)).drop(columns="y")
    assert read(wide, "shift", incidents=incidents()[["start"]]).columns == ["x"]


def test_other_tables_lose_the_same_columns_and_need_not_have_them():
    wide, calm = table(flag=LABEL, z=noise(5)), table(0 * LABEL, z=LABEL)
    recording = read(wide, fit=calm.copy(), holdout=table(flag=noise(7), z=LABEL), clean=calm)
    assert recording.columns == recording.fit.columns == recording.holdout.columns == ["x", "z"]
    with pytest.raises(ValueError, match="no column 'z'"):
        read(wide, clean=calm.drop(columns="z"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "keywords", "left_out"),
    [
        ("skab/valve1/*.csv", {"label": "anomaly", "time": "datetime"}, ["changepoint"]),
        ("skab/valve1/2.csv", {"label": "anomaly"}, ["datetime", "changepoint"]),
        ("skab/valve1/*.csv", {"label": "changepoint"}, ["datetime", "anomaly"]),
        ("batadal/*.csv", {"label": "label", "time": "time"}, []),
        ("tep/run*.csv", {"label": "fault"}, []),
        ("wisdm/frames.csv", {"label": "changed", "stream": "sequence"}, []),
    ],
)
def test_public_data(shared, files, keywords, left_out):
    paths = sorted((shared / "data").glob(files))
    header = pd.read_csv(paths[0], sep=None, engine="python", nrows=1).columns
    recording = read(paths, **{"time": None, **keywords})
    assert recording.columns == [c for c in header if c not in [*keywords.values(), *left_out]]
