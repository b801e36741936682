"""`evaluate` on sensors as plants record them: at mixed rates, with stops and wild readings."""

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.daemon.config import load
from kmstream.detectors import CUSUM, T2, Column, Cycle, Limit
from tests.evaluation.test_deployment import alarms, check
from tests.evaluation.test_search import plant, search

START = 1_700_000_040


def with_slow_heat(every):
    """Heat is read on only some rows, and follows its own last reading."""
    frames = plant(length=4000)
    for frame in frames.values():
        slow = frame.heat[::every]
        frame["heat"] = slow + 0.9 * slow.shift(fill_value=0)
        frame["time"] = START + 60 * frame.index
    return frames


def rows_of(frames, sensors, timed=False):
    """The samples as a daemon gets them."""
    return [
        (
            name,
            {key: row[key] for key in sensors if row[key] == row[key]},
            row["time"] if timed else None,
        )
        for name in frames
        for row in frames[name].to_dict("records")
    ]


@pytest.mark.parametrize(("every", "timed"), [(10, False), (5, True)])
def test_a_slow_sensor_is_taken_on_its_own_readings(every, timed, tmp_path):
    frames, clock = with_slow_heat(every), {"time": "time", "min_arl": "8h"} if timed else {}
    result = search(frames, ("heat", "flow"), kind="kind", **clock)
    flow, heat = result.search.signals
    assert abs(flow.autocorrelation) < 0.05
    assert heat.autocorrelation == pytest.approx(0.9 / (1 + 0.9**2), abs=0.06)
    assert heat.period is None
    shown = {
        (sensor.kind, sensor.column) for sensor in result.search.sensors if sensor.beats_chance
    }
    assert shown == {("leak", "flow"), ("wear", "heat")}
    assert result.snapshot.missing == 0
    assert result.holdout.promise != "failed"
    check(result, tmp_path / "pick.toml", rows_of(frames, ["flow", "heat"], timed))


def test_a_sensor_that_is_slower_than_max_gap_is_searched(caplog):
    result = search(with_slow_heat(12), ("flow", "heat"), time="time", min_arl="8h", kind="kind")
    (wear,) = [s for s in result.search.sensors if (s.kind, s.column) == ("wear", "heat")]
    assert wear.beats_chance
    assert "max_gap" not in caplog.text


@pytest.mark.parametrize("first", [2500, 4000])
def test_a_sensor_that_comes_late_or_never_leaves_the_search_to_the_others(first):
    frames = plant(length=4000)
    for frame in frames.values():
        frame.loc[: first - 1, "heat"] = np.nan
    result = search(frames, ("flow", "heat"))
    pick = result.snapshot[result.search.name]
    assert (len(pick.delays), pick.detections >= 9) == (18, True)
    assert not any(name.startswith("heat: CUSUM") for name in result.snapshot)


def test_one_wild_reading_blinds_no_estimate():
    frames = plant(length=3000)
    for frame in frames.values():
        frame["flow"] = (
            frame.flow + 0.8 * frame.flow.shift(fill_value=0) + 3 * (frame.index % 24 < 9)
        )
    clean = search(frames, "flow"), km.evaluate(frames, CUSUM(), value="flow", fit_first=600)
    frames["pump0"].loc[100, "flow"] = 214748364.7
    wild = search(frames, "flow"), km.evaluate(frames, CUSUM(), value="flow", fit_first=600)
    (right,), (found,) = clean[0].search.signals, wild[0].search.signals
    assert found.period == right.period == 24
    assert found.autocorrelation == pytest.approx(right.autocorrelation, abs=0.01)
    detections = [result.snapshot[result.search.name].detections for result in (clean[0], wild[0])]
    assert detections[1] == detections[0] > 0
    false_alarms = [result.snapshot["CUSUM"].false_alarms for result in (clean[1], wild[1])]
    assert false_alarms[1] == pytest.approx(false_alarms[0], rel=0.03)
    assert false_alarms[0] > 20


def office():
    """A load that follows Berlin's working hours into summer time. Its faults last two hours."""
    moments = pd.date_range("2026-03-01", "2026-05-20", freq="15min", tz="Europe/Berlin")
    is_working, fault = (
        (moments.hour >= 8) & (moments.hour < 17),
        np.arange(len(moments)) % 500 > 491,
    )
    load = 40 * is_working + 8 * fault + np.random.default_rng(0).normal(size=len(moments))
    return pd.DataFrame({"at": moments.tz_localize(None), "load": load, "fault": fault})


OFFICE = {"value": "load", "time": "at", "label": "fault", "timezone": "Europe/Berlin"}


def test_the_searchs_cycle_follows_the_wall_clock():
    result = km.evaluate(office(), min_arl="5d", **OFFICE)
    pick = result.snapshot[result.search.name]
    assert (pick.detections, pick.add.mean) == (len(pick.delays), 0)
    assert result.detector.steps[0].timezone == "Europe/Berlin"


def test_a_given_cycle_takes_the_zone_unless_it_has_its_own():
    detectors = {zone: Cycle("1d", timezone=zone or None) | Limit(high=5) for zone in ("", "UTC")}
    snapshot = km.evaluate(office(), detectors, fit_first="10d", **OFFICE).snapshot
    assert (snapshot[""].false_alarms, snapshot[""].add.mean) == (0, 0)
    assert snapshot["UTC"].false_alarms > 40


def with_stops():
    frames = plant(length=3000)
    for frame in frames.values():
        is_stopped = np.isin(frame.index // 60, [8, 19, 26, 44])
        frame["flow"] = np.where(is_stopped, 0, 50 + frame.flow)
        frame["state"] = np.where(is_stopped, "off", "on")
    return frames


def test_stops_are_pointed_out_and_running_is_saved_with_the_pick(caplog, tmp_path):
    frames = with_stops()
    search(frames, "flow")
    assert "running='flow>10'" in caplog.text
    caplog.clear()
    result = search(frames, "flow", running="state=on", skip=3)
    assert "running" not in caplog.text
    assert result.search.threshold < 10
    assert "'state'" in result.use.sample
    check(result, tmp_path / "pick.toml", rows_of(frames, ["flow", "state"]))
    assert load(tmp_path / "pick.toml").monitor.settings().running == "state=on"


@pytest.mark.parametrize(
    "values",
    [
        lambda rng: rng.normal(size=3000),
        lambda rng: rng.poisson(0.05, 3000),
        lambda rng: abs(rng.normal(size=3000).cumsum()),
        lambda rng: 50 * (np.arange(3000) % 100 < 60) + rng.normal(size=3000),
    ],
    ids=["noise", "rare counts", "a walk", "a cycle"],
)
def test_other_signals_near_zero_are_no_stops(values, caplog):
    km.evaluate(values(np.random.default_rng(0)), min_arl=100)
    assert "running" not in caplog.text


def test_what_is_fitted_on_is_left_out_once_and_not_after_each_stop():
    frame = with_stops()["pump0"]
    result = km.evaluate(frame, CUSUM(), value="flow", running="state=on", fit_first=1000, skip=5)
    scores, (setup,) = result.snapshot["CUSUM"], result.snapshot.setups.values()
    assert scores.clean.counts.totals.watched == 3000 - 4 * 60 - 5 * 5 - 1000
    learned = frame.flow[np.r_[5:480, 545:1000]]
    (chart,) = km.detectors.parse_spec(setup.spec).values()
    assert (chart.mean, chart.std) == pytest.approx((learned.mean(), learned.std(ddof=0)))


def test_steps_that_were_fitted_on_vectors_get_the_columns_in_the_order_given():
    values = np.random.default_rng(0).normal([0, 100], [1, 20], size=(2000, 2))
    detectors = {"t2": T2().fit(values[:500]) | Limit(high=2.5)}
    monitor = km.Monitor(detectors)
    monitor.update_many("data", values)
    frame = pd.DataFrame(values, columns=["volts", "amps"])
    for data, keywords in (frame, {"value": ["volts", "amps"]}), (values, {}):
        found = alarms(km.evaluate(data, detectors, **keywords).snapshot["t2"])
        assert [at for _, at in found] == [at for _, at in alarms(monitor.snapshot()["t2"])] != []


def test_a_column_may_name_the_only_sensor_but_no_other():
    frame = pd.DataFrame({"flow": [0, 9, 0, 9]})
    high = {"high": Column("flow") | Limit(high=5)}
    assert km.evaluate(frame, high, value="flow").snapshot["high"].false_alarms == 2
    with pytest.raises(ValueError, match=r"'flwo'.*'flow'"):
        km.evaluate(frame, Column("flwo") | Limit(high=5), value="flow")


@pytest.mark.parametrize("kind", [np.array, pd.Series, list])
def test_a_series_or_an_array_needs_no_value(kind):
    result = km.evaluate(kind([0.0, 9, np.nan, 0, 9]), {"high": km.Threshold(abs, 5)})
    assert (result.snapshot["high"].false_alarms, result.snapshot.missing) == (2, 1)


def test_the_pick_for_an_array_runs_on_that_array():
    values = np.random.default_rng(1).normal(size=(1500, 2))
    result = km.evaluate(values, min_arl=50)
    monitor = km.Monitor({"pick": result.detector})
    monitor.update_many("data", values)
    chosen_on = [at for _, at in alarms(result.snapshot[result.search.name])]
    assert [at for _, at in alarms(monitor.snapshot()["pick"])][: len(chosen_on)] == chosen_on != []


def test_a_file_to_fit_on_with_no_column_of_streams_is_one_stream():
    fleet = pd.DataFrame({"pump": list("abab"), "x": [2, 2, 2, 30]})
    normal = pd.DataFrame({"x": [1, 3] * 10})
    snapshot = km.evaluate(fleet, CUSUM(), value="x", stream="pump", fit=normal).snapshot
    assert snapshot["CUSUM"].false_alarms == 1
    assert "mean=2:std=1" in snapshot.setups["CUSUM"].spec.replace(".0", "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--sensor", "tag"], "--sensor needs --time"),
        (["--every", "1m"], "--every needs --time"),
        (["--time", "at", "--every", "0s"], "--every"),
        (["--where", "quality"], "--where is a column"),
        (["--where", "quality=1"], "quality"),
        (["--running", "x"], "--running is a column"),
        (["--running", "rpm>1"], "rpm"),
        (["--running", "x>9"], "holds for no sample"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, flags, cause):
    (tmp_path / "a.csv").write_text("at,tag,x\n1,a,1\n2,a,2\n")
    assert cause in cli.error("evaluate", "a.csv", "--value", "x", "--detector", "CUSUM", *flags)
