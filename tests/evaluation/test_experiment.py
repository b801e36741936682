"""Data that are learned from are not scored, and data that are held out play no part."""

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.detectors import CUSUM, Column, Limit
from tests.evaluation.test_search import plant, search


def louder(frames, times=3):
    return {name: frame.assign(flow=frame.flow * times) for name, frame in frames.items()}


def test_held_out_streams_play_no_part_and_a_failure_is_said_first():
    frames = plant()
    kept = search(frames, "flow")
    failed = search(frames | louder({"pump2": frames["pump2"]}), "flow")
    assert dict(kept.snapshot) == dict(failed.snapshot)
    assert (kept.holdout.promise, failed.holdout.promise) == ("kept", "failed")
    assert kept.holdout.data == "1 stream (pump2)"
    assert str(failed).startswith("Failed on held-out data")
    assert failed.json()["holdout"]["promise"] == "failed"
    alone = search({"pump2": frames["pump2"]}, "flow", detectors={"pick": kept.detector}).snapshot[
        "pick"
    ]
    assert (alone.false_alarms, alone.detections) == (
        kept.holdout.false_alarms,
        kept.holdout.detections,
    )


@pytest.mark.parametrize("clock", [{}, {"time": "time"}])
def test_one_stream_holds_out_its_later_time(clock):
    frame = plant(streams=1)["pump0"].assign(time=1.7e9 + np.arange(6000))
    frame.loc[100:300, "flow"] = np.nan
    result = search(frame, "flow", **clock)
    other = search(
        frame.assign(flow=frame.flow * np.where(frame.index > 4100, 3, 1)), "flow", **clock
    )
    assert dict(result.snapshot) == dict(other.snapshot)
    assert other.holdout.promise == "failed"
    whole = search(frame, "flow", detectors={"pick": result.detector}, **clock).snapshot["pick"]
    first, held = result.snapshot[result.search.name], result.holdout
    assert (len(first.delays), held.changes) == (6, 3)
    assert first.false_alarms + held.false_alarms == whole.false_alarms
    watched = first.clean.counts.totals.watched + held.watched
    assert watched == pytest.approx(whole.clean.counts.totals.watched, abs=2)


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
