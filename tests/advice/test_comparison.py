import dataclasses
import gc
import json
import pickle

import numpy as np
import pytest

import kmstream as km
from benchmarks import advice_history as study
from benchmarks.advice import watch, white
from kmstream.detectors import CUSUM


def chart(threshold):
    return CUSUM(mean=0, std=1, threshold=threshold, side="upper")


def two_charts(fault=30, **settings):
    rng = np.random.default_rng(0)
    values, starts = white(rng, (40, 2000)), rng.integers(100, 1900, 40)
    return watch({"low": chart(4), "high": chart(5)}, values, starts, fault, 1, **settings)


def width(interval):
    return interval.ci[1] - interval.ci[0]


def test_a_case_worked_by_hand():
    monitor = km.Monitor({"a": km.External(), "b": km.External()})
    monitor.record("s", {"a": [10, 20, 102, 304], "b": [105, 510, 700]}, watched=(0, 1000))
    for at in 100, 300, 500:
        monitor.mark_change("s", at)
        monitor.mark_recovery("s", at + 20)
    comparison = km.compare(*monitor.snapshot().values(), deadline=20)
    assert (comparison.paired, comparison.changes, comparison.watched) == (True, 3, 1000)
    assert comparison.undetected.mean == pytest.approx((2 + 4 + 20) / 3 - (5 + 20 + 10) / 3)
    assert (comparison.delay.mean, comparison.detected.mean) == (2 - 5, 0)
    assert comparison.false_alarm_rate.mean == pytest.approx((2 - 1) / 940)
    assert "Neither is clearly quicker" in comparison.reason


def test_the_differences_are_those_of_the_scores():
    monitor = two_charts(fault=12)
    monitor.mark_change(0, 1997)  # still open
    low, high = monitor.snapshot().values()
    comparison = km.compare(low, high)
    waits = [scores.undetected(comparison.horizon).mean for scores in (low, high)]
    assert comparison.undetected.mean == pytest.approx(waits[0] - waits[1])
    assert comparison.false_alarm_rate.mean == pytest.approx(
        1 / low.mtbfa.mean - 1 / high.mtbfa.mean
    )
    assert km.compare(high, low).undetected.ci == pytest.approx(-np.flip(comparison.undetected.ci))
    assert json.dumps(dataclasses.asdict(comparison))


def test_pairing_shows_what_two_intervals_cannot():
    snapshot = two_charts().snapshot()
    comparison = km.compare(snapshot["low"], snapshot["high"])
    assert comparison.reason.startswith("low against high, on the 40 changes and 80,000 samples")
    assert "low is quicker" in comparison.reason
    assert "low is noisier" in comparison.reason
    apart = km.compare(*km.Snapshot.loads(snapshot.dumps()).values())
    assert (apart.paired, apart.delay.mean) == (False, None)
    assert "unpaired" in apart.reason
    assert apart.undetected.mean == pytest.approx(comparison.undetected.mean)
    assert width(comparison.undetected) < width(apart.undetected) / 2


def test_only_a_monitors_own_lifetime_scores_have_a_history():
    monitor = two_charts(window=10_000)
    monitor.assign("new", "north")
    snapshot = monitor.snapshot()
    others = [snapshot + snapshot, snapshot.groups["north"], monitor.snapshot(recent=True)]
    for scores in [*others, pickle.loads(pickle.dumps(snapshot))]:
        assert not km.compare(scores["low"], scores["high"]).paired
    assert not km.compare(snapshot["low"] + snapshot["low"], snapshot["high"]).paired


def test_a_newcomer_is_compared_from_when_it_joined():
    rng, monitor = np.random.default_rng(1), km.Monitor({"old": km.Threshold(abs, 3)})
    monitor.update_many("s", rng.normal(0, 3, 5000))
    monitor.mark_change("s", 1000)
    monitor.mark_recovery("s", 1100)
    twins = {"old": km.Threshold(abs, 3), "new": km.Threshold(abs, 3)}
    monitor = km.Monitor.restore(monitor.checkpoint(), twins)
    monitor.update_many("s", rng.normal(0, 1, 3000))
    monitor.mark_change("s", 7000)
    comparison = km.compare(*monitor.snapshot().values())
    assert (comparison.changes, comparison.watched) == (1, 3000)
    assert comparison.false_alarm_rate.mean == comparison.undetected.mean == 0
    assert comparison.false_alarm_rate.ci[0] < 0 < comparison.false_alarm_rate.ci[1]


def test_two_wrapped_detectors():
    def wrapped(threshold, offset=0):
        rng, detector = np.random.default_rng(2), km.Monitored(chart(threshold))
        for shift in [0, 2] * 10:
            (detector.mark_change if shift else detector.mark_recovery)()
            for x in rng.normal(shift, 1, 100 + offset):
                detector.update(x)
        return detector

    comparison = km.compare(wrapped(3), wrapped(9))
    assert (comparison.paired, comparison.changes, comparison.names) == (True, 10, ("a", "b"))
    assert comparison.delay.ci[1] < 0
    assert not km.compare(wrapped(3), wrapped(9, offset=1)).paired


def test_the_scores_of_an_evaluation_outlive_it(valve):
    flow = {"value": "Volume Flow RateRMS", "label": "anomaly", "time": "datetime"}
    snapshot = km.evaluate(valve, "CUSUM:threshold=8,50", **flow).snapshot
    gc.collect()
    comparison = km.compare(*snapshot.values())
    assert (comparison.paired, comparison.changes, comparison.unit) == (True, 16, "seconds")
    assert comparison.undetected.ci[1] < 0 < comparison.false_alarm_rate.ci[0]


def copies(streams, alarms, starts):
    """So many streams on the time clock, with the same faults and the same alarms."""
    monitor = study.logs_of(alarms)
    for stream in range(streams):
        monitor.record(stream, alarms, watched=(0, 100_000))
        for start in starts:
            monitor.mark_incident(stream, start, start + 500)
    return monitor.snapshot()


@pytest.mark.parametrize("paired", [True, False])
def test_fifty_streams_with_the_same_faults_say_what_one_does(paired):
    starts = np.array([10_000, 30_000, 50_000, 70_000])
    alarms = {"a": np.add(starts, [10, 80, 30, 200]), "b": np.add(starts[:3], [90, 70, 300])}
    snapshots = [copies(streams, alarms, starts) for streams in (1, 50)]
    if not paired:
        snapshots = [km.Snapshot.loads(snapshot.dumps()) for snapshot in snapshots]
    one, fifty = (km.compare(*snapshot.values()) for snapshot in snapshots)
    assert (fifty.paired, fifty.changes, fifty.pieces) == (paired, 200, 4)
    for name in "undetected", "delay", "detected":
        # A little is allowed for separate faults that meet by chance.
        ends = [np.array(getattr(copied, name).ci, float) for copied in (fifty, one)]
        np.testing.assert_allclose(*ends, rtol=1e-6 if paired else 0.02)


def test_fifty_streams_with_the_same_false_alarms_say_what_one_does():
    alarms = {"a": [11_000, 42_000, 83_000], "b": []}
    one, fifty = (copies(streams, alarms, []) for streams in (1, 50))
    rates = [km.compare(*snapshot.values()).false_alarm_rate for snapshot in (one, fifty)]
    assert rates[1].ci == pytest.approx(rates[0].ci)
    assert rates[1].ci[0] < 0
    twitching = fifty["a"].with_twitching()
    assert twitching.twitching == pytest.approx(50)
    assert twitching.mtbfa.ci == pytest.approx(one["a"].mtbfa.ci)
    # Three Poisson events are at most 8.77 expected ones, with 97.5% confidence.
    assert twitching.arl_floor == pytest.approx(100_000 / 8.77, rel=0.1)


def test_separate_streams_do_not_twitch_though_they_are_unequal_and_come_and_go():
    rng, monitor = np.random.default_rng(3), study.logs_of(["a"])
    for stream in range(200):
        start = rng.uniform(0, 500_000)
        times = np.sort(start + rng.uniform(0, 30_000, rng.poisson(200 / (1 + stream))))
        monitor.record(stream, {"a": times}, watched=(start, start + 30_000))
    assert monitor.snapshot()["a"].with_twitching().twitching == 1


def test_a_shared_incident_is_paired_though_each_detector_caught_it_on_another_stream():
    monitor = study.logs_of("ab")
    monitor.record("x", {"a": [1010, 5020], "b": [5400]}, watched=(0, 9000))
    monitor.record("y", {"b": [1030, 5060]}, watched=(500, 9000))
    for start in 1000, 5000:
        monitor.mark_incident(["x", "y"], start, start + 500)
    comparison = km.compare(*monitor.snapshot().values())
    assert (comparison.paired, comparison.changes) == (True, 2)
    assert comparison.delay.mean == pytest.approx((10 + 20 - 30 - 60) / 2)


def test_nothing_to_compare():
    comparison = km.compare(
        *km.Monitor({"a": km.External(), "b": km.External()}).snapshot().values()
    )
    assert comparison.undetected.ci is comparison.false_alarm_rate.ci is None


def test_refusals():
    scores = km.score([1], [0], [5])
    with pytest.raises(TypeError, match="not str"):
        km.compare("a", scores)
    timed = km.Monitor({"a": km.External()}, clock="time", max_gap=5).snapshot()["a"]
    with pytest.raises(ValueError, match="samples and in seconds"):
        km.compare(scores, timed)


@pytest.mark.slow
def test_the_intervals_cover():
    coverage = study.coverage((4, 6), white, streams=20, fault=30, fleets=150)
    assert all(0.9 <= share <= 0.99 for share in coverage.values())
