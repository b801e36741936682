"""Data that are learned from are not scored, and data that are held out play no part."""

import json

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.advice import Status
from kmstream.detectors import CUSUM, Column, Limit
from tests.evaluation.test_search import plant, search


def louder(frames, times=3):
    return {name: frame.assign(flow=frame.flow * times) for name, frame in frames.items()}


def checked_setting(result):
    return result.holdout.stand_in or result.holdout.name


def test_held_out_streams_play_no_part_in_the_setting_that_is_checked():
    frames = plant()
    kept = search(frames, "flow")
    loud = search(frames | louder({"pump2": frames["pump2"]}), "flow")
    assert checked_setting(kept) == checked_setting(loud) != loud.search.name
    assert kept.holdout.data == "1 stream (pump2)"
    assert (kept.holdout.promise, loud.holdout.promise) == ("kept", "in doubt")
    assert loud.holdout.false_alarms > 10 * kept.holdout.false_alarms
    # The pick has seen the loud stream and allows for it, but nothing has checked that.
    assert loud.recommendation.name is None
    assert loud.snapshot[loud.recommendation.candidate].mtbfa.mean >= 500

    first_two = {name: frames[name] for name in ("pump0", "pump1")}
    alone = search(first_two, "flow", holdout={"pump2": frames["pump2"]})
    assert alone.search.name == checked_setting(kept)
    assert alone.holdout.scores == kept.holdout.scores


def test_a_failure_is_said_first():
    failed = search(plant(), "flow", holdout=louder(plant(seed=1), 30))
    assert not failed.standings.having(Status.PROVEN)
    assert (failed.recommendation.name, failed.use) == (None, None)
    assert str(failed).startswith("Failed on held-out data")
    assert failed.json()["holdout"]["promise"] == "failed"


@pytest.mark.parametrize("clock", [{}, {"time": "time"}])
def test_one_stream_holds_out_its_later_time(clock):
    frame = plant(streams=1)["pump0"].assign(time=1.7e9 + np.arange(6000))
    frame.loc[100:300, "flow"] = np.nan
    result = search(frame, "flow", **clock)
    other = search(
        frame.assign(flow=frame.flow * np.where(frame.index > 4100, 3, 1)), "flow", **clock
    )
    assert checked_setting(result) == checked_setting(other)
    assert other.holdout.false_alarms > result.holdout.false_alarms
    assert (len(result.snapshot[result.search.name].delays), result.holdout.changes) == (9, 3)
    assert result.holdout.watched == pytest.approx(2000 - 3 * 41, abs=150)


def test_the_only_change_is_not_held_out():
    values = np.random.default_rng(0).normal(size=3000) + 5 * (np.arange(3000) >= 2800)
    result = search(pd.DataFrame({"x": values, "fault": np.arange(3000) >= 2800}), "x")
    assert result.snapshot[result.search.name].detections == 1
    assert result.holdout is None
    assert "Nothing could be held out" in result.search.reason


def test_a_holdout_checks_given_detectors_too():
    charts = km.sweep(CUSUM(mean=0, std=1), threshold=[4, 8, 16])
    result = search(plant(), "flow", detectors=charts, holdout=louder(plant(seed=1)))
    assert result.snapshot.samples == 18_000
    assert (result.holdout.name, result.holdout.promise) == ("CUSUM(threshold=8)", "failed")
    with pytest.raises(ValueError, match=r"holdout.* needs min_arl"):
        search(plant(), "flow", detectors=charts, holdout=plant(), min_arl=None)


def test_fit_gives_a_chart_its_mean_and_std_and_is_not_scored(tmp_path):
    normal = pd.DataFrame({"volts": 0.0, "flow": np.tile([-1.0, 3.0], 100), "heat": 0.0})
    normal.to_csv(tmp_path / "normal.csv")
    plant(streams=1)["pump0"].to_csv(tmp_path / "pump.csv")
    result = search(
        str(tmp_path / "*.csv"),
        detectors={"mine": Column("flow") | CUSUM(threshold=2)},
        fit=tmp_path / "normal.csv",
        min_arl=10,
    )
    assert (result.detector.detector.mean, result.detector.detector.std) == (1, 2)
    assert result.snapshot.samples == 6000
    assert result.snapshot.setups["mine"].spec.startswith("Column:key=flow |")


def test_fit_first_learns_from_normal_samples_only_and_scores_the_rest():
    frame = plant(streams=1)["pump0"]
    result = search(frame, "flow", detectors=CUSUM(), fit_first=1000, min_arl=10)
    assert result.detector.mean == pytest.approx(frame.flow[:1000][~frame.fault[:1000]].mean())
    scores = result.snapshot["CUSUM"]
    assert (len(scores.delays), scores.clean.counts.totals.watched) == (8, 5000 - 8 * 41)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"fit_first": 3}, "only 6 normal samples to fit on"),
        ({"fit_first": "1h"}, "fit_first=.1h. is a length of time; name the times with time="),
        ({"fit_first": 6000}, "no normal time is left"),
        ({"fit": pd.DataFrame({"other": [1.0]})}, "flow"),
        ({"detectors": Column("speed") | Limit(high=1)}, "'speed', which value.* lacks"),
    ],
)
def test_refusals(options, error):
    with pytest.raises(ValueError, match=error):
        search(plant(), "flow", **options)


HOUR, DAY, START = 3600, 86_400, 1.7e9
LIMIT = {"high": Limit(high=0.5)}


def marks(faults=0, caught=0, false=0, days=100):
    """An hourly signal that is 1 just where an alarm is wanted. The false ones come in a burst."""
    x, fault = np.zeros(24 * days), np.zeros(24 * days, bool)
    starts = 50 + 23 * np.arange(faults)
    fault[starts], fault[starts + 1], x[starts[:caught]] = True, True, 1
    x[len(x) - 2 - 2 * np.arange(false)] = 1
    return pd.DataFrame({"x": x, "fault": fault})


def held_to(chosen, held, **options):
    """Each stream has a year of its own, so that all the faults are separate."""
    held = {
        f"s{year}": frame.assign(t=START + 365 * DAY * year + HOUR * frame.index)
        for year, frame in enumerate(held, 1)
    }
    chosen = chosen.assign(t=START + HOUR * chosen.index)
    columns = {"value": "x", "label": "fault", "time": "t"}
    return km.evaluate(chosen, LIMIT, holdout=held, min_arl="7d", **columns, **options)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ((20, 20), (8, 8), Status.PROVEN),
        ((20, 20), (8, 6), Status.PROVEN),
        ((20, 20), (0, 0), Status.PROVEN),
        ((90, 90), (90, 80), Status.PROVEN),  # This is less beyond doubt, but not by much.
        ((20, 20), (8, 3), Status.FAILED),  # Fisher's p is 56 / 98,280.
        ((20, 20), (2, 0), Status.FAILED),  # 1 / 231
        ((20, 20), (1, 0), Status.UNCONFIRMED),  # 1 / 21
        ((33, 11), (8, 0), Status.FAILED),
        ((33, 11), (4, 0), Status.UNCONFIRMED),
        ((33, 11), (8, 2), Status.PROVEN),
        ((33, 11), (17, 3), Status.UNCONFIRMED),  # That is no surprise, but next to nothing.
    ],
)
def test_a_pick_must_go_on_detecting(before, after, status):
    result = held_to(marks(*before), [marks(*after)])
    choice = result.recommendation
    assert choice.status["high"] == status
    assert (
        (choice.name == "high") == (status == Status.PROVEN) == (result.holdout.promise == "kept")
    )
    assert (choice.candidate == "high") == (status == Status.UNCONFIRMED)


@pytest.mark.parametrize(
    ("false", "failure", "is_recommended"),
    [
        ([400, 300, 7], "noisy", False),  # Most streams flood.
        ([707, 0, 0], "streams", False),
        ([300] + [0] * 15, "streams", False),  # Over all, this is only 1.3 times too many.
        ([20, 15, 15], "", False),
        ([10, 15, 15], "", True),
    ],
)
def test_a_pick_must_stay_quiet(false, failure, is_recommended):
    """The target allows 14 false alarms on each stream."""
    result = held_to(marks(20, 20), [marks(3, 3, alarms) for alarms in false])
    assert result.holdout.false_alarms == sum(false)
    assert (result.holdout.failure, bool(result.recommendation.name)) == (failure, is_recommended)


def test_a_failed_pick_is_not_handed_out(tmp_path, caplog):
    file = tmp_path / "pick.toml"
    result = held_to(marks(20, 20), [marks(8, 0)], save=file)
    assert "pick.toml is not written" in caplog.text
    for refused in lambda: result.detector, lambda: result.save(file):
        with pytest.raises(ValueError, match=r"high failed .* detected far less"):
            refused()
    assert not list(tmp_path.iterdir())
    document = json.loads(json.dumps(result.json(), allow_nan=False))
    assert document["recommendation"]["name"] is document["recommendation"]["candidate"] is None
    assert document["holdout"]["failure"] == "misses"
    assert "use" not in document


def test_false_alarms_on_all_streams_at_once_prove_little():
    """Forty false alarms in 2,000 days would show 20 days, but these are only two moments."""

    def advice(stagger):
        frames = {}
        for stream in range(20):
            frame = marks(1, 1).assign(t=START + HOUR * np.arange(2400))
            frame[["x", "fault"]] = frame[["x", "fault"]].apply(np.roll, shift=9 * stream)
            frame.loc[np.array([500, 1400]) + stagger * stream, "x"] = 1
            frames[f"s{stream}"] = frame
        columns = {"value": "x", "label": "fault", "time": "t"}
        return km.evaluate(frames, LIMIT, min_arl="20d", **columns).recommendation

    assert (advice(40).name, advice(0).name) == ("high", None)
