"""Alarm logs, against cases worked by hand and against a limit run on the samples behind them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kmstream as km

# FI-1 is clean for 10, 20 and 20+ minutes, stands for 5 and 10 of normal time, and detects in 5.
EVENTS = """Timestamp,Tag,Event,Message
2024-03-01 00:00,TI-2,ALARM,hot
2024-03-01 00:00,TI-2,RTN,hot
2024-03-01 00:10,FI-1,ALARM,low flow
2024-03-01 00:12,FI-1,ACK,low flow
2024-03-01 00:15,FI-1,RTN,low flow
2024-03-01 00:35,FI-1,UNACK_ALM,low flow
2024-03-01 00:45,FI-1,Return to normal,low flow
2024-03-01 01:10,FI-1,Alarm,low flow
2024-03-01 01:20,FI-1,Alarm cleared,low flow
2024-03-01 01:40,TI-2,Alarm acknowledged,hot
"""
ONE_ROW_EACH = """tag,start,end
FI-1,2024-03-01 00:10,2024-03-01 00:15
FI-1,2024-03-01 00:35,2024-03-01 00:45
FI-1,2024-03-01 01:10,2024-03-01 01:20
TI-2,2024-03-01 00:00,2024-03-01 00:00
"""
WORK = pd.DataFrame(
    {
        "Tag": ["FI-1", "PI-3"],
        "Start": pd.to_datetime(["2024-03-01 01:05"] * 2),
        "End": pd.to_datetime(["2024-03-01 01:40"] * 2),
    }
)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit(text, **keywords):
    Path("log.csv").write_text(text)
    return km.evaluate(alarms="log.csv", **keywords).snapshot["alarms"]


def newest_first(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *reversed(rows)])


@pytest.mark.parametrize("text", [EVENTS, newest_first(EVENTS), ONE_ROW_EACH])
def test_by_hand(text, caplog):
    scores = audit(text, incidents=WORK, until="2024-03-01 01:40")
    assert (scores.false_alarms, scores.detections, scores.misses) == (3, 1, 1)
    assert scores.delays.counts.durations.tolist() == pytest.approx([300, 2100], rel=1e-3)
    assert scores.time_in_alarm == pytest.approx(15 / (65 + 100 + 65), rel=1e-3)
    assert "no alarm on 'PI-3'" in caplog.text


def test_the_command_with_a_workbook_and_a_report(cli):
    Path("log.csv").write_text(EVENTS)
    WORK.to_excel("work.xlsx", index=False)
    command = "evaluate", "--alarms", "log.csv", "--incidents", "work.xlsx"
    found = cli.json(*command, "--report", "out.html")
    assert found["detectors"]["alarms"]["detections"] == 1
    assert "FI-1" in Path("out.html").read_text("utf-8")


def test_a_log_scores_as_the_samples_behind_it():
    rng = np.random.default_rng(0)
    high = np.cumsum(rng.random((3, 900)) < 0.03, axis=1) % 2
    high[:, 0] = 0
    streams, times = np.indices(high.shape).reshape(2, -1)
    samples = pd.DataFrame({"tag": streams, "time": times, "state": high.ravel()})
    edges = samples[np.diff(high, prepend=0).ravel() != 0]
    incidents = pd.DataFrame({"tag": [0, 0, 1, 2], "start": [100, 500, 300, 700]})
    keywords = {"incidents": incidents.assign(end=incidents.start + 60), "lead": 10, "settle": 5}
    limit = {"alarms": km.detectors.Limit(high=0.5)}
    run = km.evaluate(samples, limit, value="state", stream="tag", time="time", **keywords)
    logged = km.evaluate(alarms=edges, since="1970-01-01", until="1970-01-01 00:14:59", **keywords)
    ours, theirs = logged.snapshot["alarms"], run.snapshot["alarms"]
    assert ours.false_alarms == theirs.false_alarms > 20
    assert (ours.detections, ours.early) == (theirs.detections, theirs.early)
    for read in (
        lambda scores: scores.arl.mean,
        lambda scores: scores.add.mean,
        lambda scores: scores.time_in_alarm,
    ):
        assert read(ours) == pytest.approx(read(theirs), rel=1e-3)


def test_several_alarms_of_one_stream(caplog):
    text = (
        "time,tag,limit,state\n0,a,hi,on\n10,a,hihi,on\n20,a,hihi,off\n50,a,hi,off\n100,a,hi,on\n"
    )
    assert audit(text, alarm_name="limit").time_in_alarm == pytest.approx(0.5)
    assert not caplog.text.count("while their alarm stood")
    assert audit(text).time_in_alarm == pytest.approx(0.2)
    assert "1 raises came while their alarm stood" in caplog.text


def test_an_alarm_that_stood_before_the_log_is_not_clean_time():
    text = "time,tag,state\n0,a,1\n10,a,0\n60,b,0\n100,b,1\n"
    assert audit(text).mtbfa.mean == pytest.approx((90 + 40) / 2, rel=1e-3)
    assert audit(text, since="1970-01-01 00:00:05").mtbfa.mean == pytest.approx(130, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("time\n0\n10\n30\n", {}),
        ("time,note\n0,a\n10,b\n30,c\n", {"stream": "", "alarm_end": ""}),
        ("time,tag,state\n0,a,alarm\n10,a,alarm\n30,a,alarm\n", {}),
        (
            "time,tag,state\n0,a,K\n0,a,G\n5,a,Q\n10,a,K\n10,a,G\n30,a,K\n",
            {"raised": "K", "cleared": "G"},
        ),
    ],
)
def test_alarms_with_no_length(text, keywords):
    scores = audit(text, **keywords)
    assert (scores.false_alarms, scores.mtbfa.mean) == (3, pytest.approx(10, rel=1e-3))


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("time,tag,type\n0,a,ALM\n5,a,RTN\n", {}, "tells a raise from a clear with alarm_state="),
        ("time,point,state\n0,a,ALM\n5,b,ALM\n", {}, "Name the alarms' tag with stream="),
        ("when,tag\n0,a\n", {}, "Name the alarms' time"),
        ("time,state\n0,alarm\n5,alarm shelved\n", {}, "line 3, column 'state': 'alarm shelved'"),
        ("time,state\n0,ok\n5,ok\n", {}, "no row of the log raises"),
        ("start,end\n5,4\n", {}, "line 2, column 'end': it clears before"),
        ("time\n5\n", {}, "covers no time"),
        ("time\n5\n", {"since": "soon"}, "since=… needs a time such as"),
        ("time\n", {}, "has no rows"),
        ("time\n5\n", {"value": "x"}, "not both"),
        (EVENTS, {"incidents": WORK.assign(Tag="FI1")}, "did you mean 'FI-1'"),
        (EVENTS, {"incidents": WORK.assign(Tag="pump")}, "no such stream"),
    ],
)
def test_errors(text, keywords, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        audit(text, **keywords)
