"""The habits of alarm logs. Each log has the same alarms: ten minutes at the top of each hour."""

import pandas as pd
import pytest

import kmstream as km
from kmstream.inputs.alarms import STANDS, LogColumns, read_log
from kmstream.inputs.origins import origins
from kmstream.inputs.reader import reading
from kmstream.inputs.spellings import Notation

HOURS = [1_750_000_000 + 3600 * hour for hour in range(6)]
ALARMS = [(start, start + 600) for start in HOURS]


@pytest.fixture
def alarms(tmp_path):
    def alarms(frame, missing=(), **columns):
        with reading(tmp_path) as reader:
            given = origins(frame, "log"), LogColumns(**columns), Notation(missing=missing)
            _, raised, cleared = read_log(*given, reader).alarms
        ends = [None if end == STANDS else end / 1e6 for end in cleared]
        return list(zip(raised / 1e6, ends, strict=True))

    return alarms


def events(*states, seconds=(0, 600)):
    rows = [(hour + at, state) for hour in HOURS for at, state in zip(seconds, states, strict=True)]
    return pd.DataFrame(rows, columns=["time", "state"])


@pytest.mark.parametrize("named", [{}, {"raised": ["alerting"], "cleared": ["Normal"]}])
@pytest.mark.parametrize("clear", ["Normal", "Normal (MissingSeries)", "Normal (NoData, KeepLast)"])
def test_a_state_may_have_a_reason(alarms, named, clear):
    states = "Pending", "Alerting (Error)", "Recovering", clear
    assert alarms(events(*states, seconds=(-60, 0, 500, 600)), **named) == ALARMS


def test_the_whole_state_counts_before_its_first_part(alarms):
    assert alarms(events("Alarm", "Alarm (cleared)")) == ALARMS
    assert alarms(events("Hi", "Hi (gone)"), raised=["Hi"], cleared=["Hi (gone)"]) == ALARMS


@pytest.mark.parametrize("kind", [int, float, str])
def test_zeros_that_raise(alarms, kind):
    assert alarms(events(kind(1), kind(0))) == ALARMS
    swapped = events(kind(0), kind(1))
    with pytest.raises(
        ValueError, match=r"stand 8\d% of the time. Give raised='0' and cleared='1'"
    ):
        alarms(swapped)
    with pytest.raises(ValueError, match="is no known state"):
        alarms(swapped, raised=["0"])
    assert alarms(swapped, raised=["0"], cleared=["1"]) == ALARMS
    assert alarms(swapped, raised=["1"], cleared=["0"])[1] == (HOURS[0] + 600, HOURS[1])


@pytest.mark.parametrize(
    ("written", "none", "missing"),
    [
        (int, 0, []),
        (lambda at: at * 1000, 0, []),
        (int, -1, ["-1"]),
        (lambda at: pd.Timestamp(at, unit="s").isoformat(), "0000-00-00 00:00:00", []),
        (lambda at: pd.Timestamp(at, unit="s").isoformat() + "Z", "0001-01-01T00:00:00Z", []),
        (lambda at: pd.Timestamp(at, unit="s"), pd.Timestamp("1970-01-01 01:00"), []),
    ],
)
def test_an_end_of_zero_is_an_alarm_that_stands(alarms, written, none, missing):
    rows = [(written(start), written(end)) for start, end in ALARMS[:-1]]
    frame = pd.DataFrame([(written(HOURS[-1]), none), *rows], columns=["start", "end"])
    assert alarms(frame, missing) == [*ALARMS[:-1], (HOURS[-1], None)]


@pytest.mark.parametrize(
    ("stray", "keyword", "bound"),
    [((36, 51), "since", HOURS[0]), ((HOURS[-1] + 590, 4_102_444_800), "until", HOURS[-1] + 600)],
)
def test_rows_dated_decades_from_the_rest(stray, keyword, bound):
    log = pd.DataFrame([*ALARMS, stray], columns=["start", "end"])
    with pytest.raises(ValueError, match=f"decades from the rest.*give {keyword}="):
        km.evaluate(alarms=log)
    result = km.evaluate(alarms=log, **{keyword: pd.Timestamp(bound, unit="s").isoformat()})
    assert result.snapshot["alarms"].time_in_alarm == pytest.approx(60 / 310, rel=0.01)
