import math
import re
from datetime import timedelta

import numpy as np
import pytest

import kmstream as km
from benchmarks import accuracy_live, truth
from kmstream.simulate import Fleet

DAY = 86_400


def recorded(alarms, length=100_000, changes=(), streams=1, **settings):
    """A snapshot of streams with these alarms, and a fault of 50 at each change."""
    monitor = km.Monitor({name: km.External() for name in alarms}, **settings)
    for stream in range(streams):
        monitor.record(stream, alarms, watched=(0, length))
        for at in changes:
            monitor.mark_change(stream, at)
            monitor.mark_recovery(stream, at + 50)
    return monitor.snapshot()


CHANGES = range(1000, 100_000, 10_000)


def after(delay, changes=CHANGES):
    return [at + delay for at in changes]


NOISE = list(range(100, 100_000, 200))


def test_picks_the_quickest_of_the_quiet():
    alarms = {"noisy": after(0) + NOISE, "slow": after(9), "good": after(4), "deaf": []}
    choice = km.recommend(recorded(alarms, changes=CHANGES), "1k")
    assert (choice.name, choice.min_arl) == ("good", 1000)
    assert "10 of 10 changes, with a mean delay of 4 samples" in choice.reason


def test_misses_count_against_a_setting():
    alarms = {"patchy": after(0, CHANGES[:3]), "steady": after(10)}
    assert km.recommend(recorded(alarms, changes=CHANGES), 1000).name == "steady"


def test_delays_are_compared_at_a_common_horizon():
    # With a deadline of 40 the long wait of "long" costs no more than a miss.
    monitor = km.Monitor({"brief": km.External(), "long": km.External()})
    monitor.record("a", {"brief": [1045, 2045], "long": [1001, 2400]}, watched=(0, 100_000))
    for start, stop in [(1000, 1050), (2000, 2500)]:
        monitor.mark_change("a", start)
        monitor.mark_recovery("a", stop)
    assert km.recommend(monitor.snapshot(), 100).name == "brief"
    choice = km.recommend(monitor.snapshot(), 100, deadline=40)
    assert (choice.name, choice.settings["long"].undetected.mean) == ("long", 20.5)


@pytest.mark.parametrize(
    ("alarms", "changes", "why"),
    [
        ({"a": []}, (), "no change has been labelled"),
        ({"a": []}, CHANGES, "none has detected"),
        ({"a": NOISE}, (), "a, has an ARL of 200 samples"),
    ],
)
def test_says_why_there_is_no_pick(alarms, changes, why):
    choice = km.recommend(recorded(alarms, changes=changes), 1000)
    assert choice.name is None
    assert why in choice.reason


def test_nothing_watched():
    choice = km.recommend(km.Monitor({"a": km.External()}).snapshot(), 10, fleet=True)
    assert (choice.name, choice.min_arl) == (None, 10)
    assert "no clean time" in choice.reason


@pytest.mark.parametrize(
    ("false_alarms", "target"), [([], 100_000), ([30_000, 45_000, 70_000], 15_000)]
)
def test_the_data_asked_for_is_about_enough(false_alarms, target):
    def choose(streams):
        snapshot = recorded({"a": [1003, *false_alarms]}, changes=[1000], streams=streams)
        return km.recommend(snapshot, target)

    multiple = int(re.search(r"about (\d+) times the data", choose(1).reason)[1])
    assert choose(multiple).name == "a"
    assert choose(multiple // 2).name is None


@pytest.mark.parametrize("target", ["30d", timedelta(days=30), 30 * DAY])
def test_targets_in_time_for_a_stream_or_the_fleet(target):
    changes, clock = [DAY, 9 * DAY, 40 * DAY], {"clock": "time", "max_gap": "1h"}
    snapshot = recorded({"a": after(5, changes)}, 60 * DAY, changes, streams=10, **clock)
    assert km.recommend(snapshot, target).name == "a"
    choice = km.recommend(snapshot, target, fleet=True)
    assert (choice.name, choice.min_arl) == (None, 300 * DAY)
    assert "300 d a stream (30 d over 10 streams)" in choice.reason


@pytest.mark.parametrize("target", [0, -5, math.nan, "soon", "30d", None])
def test_refuses_a_bad_target(target):
    with pytest.raises(ValueError, match=r"length|min_arl"):
        km.recommend(recorded({"a": []}), target)


def test_a_detector_that_keeps_failing_is_left_out():
    def brittle(x):
        return 1 / x

    detectors = {"brittle": km.Threshold(brittle, 5), "sound": km.Threshold(abs, 5)}
    monitor = km.Monitor(detectors)
    for stream, repeats in enumerate([2000, 700, 1300]):
        monitor.update_many(stream, [0, 1, 1, 1] * repeats + [0.1, 9])
        monitor.mark_change(stream, 4 * repeats)
    choice = km.recommend(monitor.snapshot(), 100)
    assert choice.name == "sound"
    assert "errors again and again: brittle" in choice.reason


def test_a_new_setting_is_not_picked_on_one_lucky_change():
    old = {"old": km.Threshold(abs, 5)}
    monitor = km.Monitor(old)
    for fault in range(10):
        if fault == 9:
            monitor = km.Monitor.restore(monitor.checkpoint(), old | {"new": km.Threshold(abs, 3)})
        monitor.update_many("a", [0] * 2000)
        monitor.mark_change("a")
        monitor.update_many("a", [4, 9])
        monitor.mark_recovery("a")
    assert monitor.snapshot()["new"].add.mean == 0
    assert km.recommend(monitor.snapshot(), 100).name == "old"


def test_real_charts_on_unequal_sensors_as_their_noise_rises():
    thresholds, noise = [3, 4, 5, 6, 7, 8, 10, 12], np.repeat([0.8, 1.0, 1.2], 20)
    chart = km.detectors.CUSUM(mean=0, std=1, slack=0.5, side="upper")
    monitor = km.Monitor(km.sweep(chart, threshold=thresholds), window=60 * 6000)
    fleet = Fleet(60, hazard=0.001)
    for fleet.noise in (noise, 1.2 * noise):
        for _ in range(14):
            ticks = fleet.take(500)
            accuracy_live.mark(monitor, ticks.labels)
            monitor.update_many(ticks.streams, ticks.values)
        true = [
            truth.between_alarms(np.array([truth.cusum(h, 0, s).sum() for s in fleet.noise[::20]]))
            for h in thresholds
        ]
        best = next(index for index, arl in enumerate(true) if arl >= 500)
        choice = km.recommend(monitor.snapshot(recent=True), 500)
        assert list(monitor.detectors).index(choice.name) in (best, best + 1)


def with_faults(alarms, faults, length=200_000):
    monitor = km.Monitor({name: km.External() for name in alarms})
    monitor.record("a", alarms, watched=(0, length))
    for start, stop in faults:
        monitor.mark_change("a", start)
        monitor.mark_recovery("a", stop)
    return monitor.snapshot()


def test_missing_brief_faults_is_no_way_to_win():
    # Nine brief faults and three long ones. KM-ADD takes the nine misses for censored delays.
    starts = [10_000 * number + 37 * number**2 for number in range(1, 13)]
    faults = [(at, at + (10 if number < 9 else 300)) for number, at in enumerate(starts)]
    alarms = {"three": after(20, starts[9:]), "five": after(5, starts[:2]) + after(30, starts[9:])}
    snapshot = with_faults(alarms, faults)
    assert snapshot["three"].add.mean < snapshot["five"].add.mean
    choice = km.recommend(snapshot, 1000, deadline=300)
    assert choice.name == "five"
    assert choice.settings["five"].undetected.mean == pytest.approx((10 + 90 + 7 * 300) / 12)
    assert "It detected 5 of 12 changes, with a mean delay of 20 samples." in choice.reason


def test_the_candidate_detects_something():
    snapshot = recorded({"deaf": [], "hopeful": [*after(3), 500]}, changes=CHANGES)
    choice = km.recommend(snapshot, 40_000)
    assert (choice.name, choice.candidate) == (None, "hopeful")
    assert choice.status == {"deaf": "no detection", "hopeful": "ARL unproven"}
    assert choice.shortlist == ("hopeful", "deaf")
    assert km.recommend(snapshot, 100).candidate is None


def test_every_output_has_the_verdicts_lower_limit():
    alarms = {str(delay): after(delay) + NOISE[::50] for delay in range(20)}
    snapshot = recorded(alarms, changes=CHANGES)
    choice = km.recommend(snapshot, 1000)
    floor = choice.settings["0"].floor
    assert f"at least {floor:,.0f} samples" in choice.reason
    assert floor == snapshot["0"].arl_floor == snapshot.rows()[0]["arl_floor"]
    assert floor == km.Snapshot.loads(snapshot.dumps())["0"].arl_floor
    assert floor < recorded({"0": alarms["0"]}, changes=CHANGES)["0"].arl_floor
    assert km.recommend(snapshot, floor).name == "0"
    assert km.recommend(snapshot, floor + 1).name is None


def test_a_group_that_misses_the_target_is_named_with_its_own_pick():
    monitor = km.Monitor({"quick": km.External(), "calm": km.External()})
    for stream in range(10):
        monitor.assign(stream, "new" if stream else "old")
        noise = [] if stream else list(range(100, 100_000, 500))
        monitor.record(stream, {"quick": after(2) + noise, "calm": after(8)}, watched=(0, 100_000))
        for at in CHANGES:
            monitor.mark_change(stream, at)
            monitor.mark_recovery(stream, at + 50)
    choice = km.recommend(monitor.snapshot(), 1000)
    assert choice.name == "quick"
    assert {group: pick.name for group, pick in choice.groups.items()} == {"old": "calm"}
    assert re.search(r"misses the target in group old \(an ARL of 4\d\d .*use calm", choice.reason)
    assert not km.recommend(monitor.snapshot(), 100, fleet=True).groups


def test_one_detection_is_only_as_precise_as_the_sampling():
    monitor = km.Monitor({"high": km.Threshold(abs, 3)}, clock="time", max_gap="1h")
    monitor.update_many("a", [0] * 99 + [9], 180 * np.arange(100))
    monitor.mark_change("a", 180 * 99)
    assert monitor.snapshot()["high"].add.ci == pytest.approx((0, 3 * 180), rel=0.02)


def test_an_alarm_that_stands_for_much_of_normal_time_is_left_out():
    lingering = [(at, at + 5400) for at in after(1)]
    choice = km.recommend(recorded({"lingers": lingering, "calm": after(9)}, changes=CHANGES), 1000)
    assert (choice.name, choice.status["lingers"]) == ("calm", "standing")
    assert "standing in much of normal time: lingers (53.8%)" in choice.reason
