"""Outside alarms with known delays and rates, so that it is known which is better."""

import numpy as np
import pytest

import kmstream as km
from benchmarks.advice_history import Fleet, logs_of
from kmstream.advice import challenge

PERIOD, FAULT = 1000, 100


def feed(monitor, rng, habits, streams):
    """Each stream has one fault, at its end. A habit is a mean delay and a true ARL."""
    for stream in streams:
        monitor.mark_incident(stream, PERIOD, PERIOD + FAULT)
        alarms = {}
        for name, (delay, arl) in habits.items():
            false, true = np.flatnonzero(rng.random(PERIOD) < 1 / arl), rng.poisson(delay)
            alarms[name] = false.tolist()
            if true < FAULT:
                alarms[name].append(PERIOD + true)
        monitor.record(stream, alarms, watched=(0, PERIOD + FAULT))


def fleet(habits, streams=150, seed=0):
    monitor = km.Monitor(dict.fromkeys(habits, km.External()))
    feed(monitor, np.random.default_rng(seed), habits, range(streams))
    return monitor


@pytest.mark.parametrize(
    ("habit", "target", "merits"),
    [
        ((10, 900), None, "it is quicker and quieter"),
        ((10, 210), None, "it is quicker, and at most 20% noisier"),
        ((20, 900), None, "it is quieter, and at most 20% slower"),
        ((10, 130), 100, "it is quicker, and keeps an ARL of 100 samples"),
        ((30, 900), 400, "it keeps an ARL of 400 samples, which the one in use does not"),
        ((10, 130), None, None),  # a trade, with no target to decide it
        ((30, 900), None, None),
        ((30, 900), 100, None),
        ((20, 200), 100, None),
        ((500, 1e9), 400, None),  # silence keeps any target
    ],
)
def test_what_counts_as_better(habit, target, merits):
    snapshot = fleet({"old": (20, 200), "new": habit}, streams=300).snapshot()
    outcome = challenge(snapshot, "old", target)
    assert outcome.better == (merits and "new")
    assert (merits or "None of its 1 challenger is shown") in outcome.reason


def test_a_gain_that_one_look_would_accept_is_not_enough():
    habits = {"old": (20, 200), "new": (18.5, 900)}
    monitor, rng = km.Monitor(dict.fromkeys(habits, km.External())), np.random.default_rng(1)
    for stream in range(500):
        feed(monitor, rng, habits, [stream])
        snapshot = monitor.snapshot()
        if stream > 10 and km.compare(snapshot["new"], snapshot["old"]).undetected.ci[1] < 0:
            break
    assert stream < 499
    assert "it is quicker" not in challenge(snapshot, "old").reason


def test_more_challengers_need_more_evidence():
    def needed(rivals):
        habits = {"old": (20, 200), "new": (20, 260)} | {str(i): (500, 1e9) for i in range(rivals)}
        monitor = km.Monitor(dict.fromkeys(habits, km.External()))
        for start in range(0, 400, 20):
            for stream in range(start, start + 20):
                feed(monitor, np.random.default_rng(stream), habits, [stream])
            if challenge(monitor.snapshot(), "old").better:
                return start
        return None

    assert needed(0) < needed(20)


def test_a_newcomer_is_judged_on_what_both_watched():
    """The changes have become easier, which is no merit of the newcomer."""
    rng, monitor = np.random.default_rng(2), km.Monitor({"old": km.External()})
    feed(monitor, rng, {"old": (60, 200)}, range(100))
    monitor.end_many(range(100))
    names = dict.fromkeys(["old", "twin", "quick"], km.External())
    monitor = km.Monitor.restore(monitor.checkpoint(), names)
    feed(monitor, rng, {"old": (20, 200), "twin": (20, 200), "quick": (10, 900)}, range(100, 200))
    outcome = challenge(monitor.snapshot(), "old", 100)
    assert outcome.better == "quick"
    assert outcome.comparisons["quick"].changes == 100
    assert outcome.comparisons["quick"].undetected.mean == pytest.approx(-10, abs=2)
    assert challenge(monitor.snapshot(), "twin", 100).better == "quick"
    assert challenge(monitor.snapshot(), "quick", 100).better is None


def test_a_noisy_setting_is_no_hope_against_one_with_no_false_alarm():
    outcome = challenge(fleet({"old": (20, 1e9), "new": (5, 100)}).snapshot(), "old")
    assert outcome.comparisons == {}


def test_of_those_that_keep_a_missed_target_the_quickest_is_named():
    habits = {
        "old": (5, 50),
        "alike": (5, 55),
        "fair": (15, 900),
        "slow": (40, 1e5),
        "dull": (50, 1e6),
    }
    assert challenge(fleet(habits).snapshot(), "old", 400).better == "fair"


@pytest.mark.parametrize("names", [["old"], ["old", "new"]])
def test_with_no_data_nothing_is_better(names):
    monitor = km.Monitor(dict.fromkeys(names, km.External()))
    assert challenge(monitor.snapshot(), "old", 100).better is None


def test_a_newcomer_does_not_unseat_a_challenger_that_is_shown_to_be_better(tmp_path):
    fleet({"old": (20, 200), "new": (10, 900)}).save(tmp_path / "saved")
    detectors = dict.fromkeys(["old", "new", "newest"], km.External())
    assert (
        challenge(km.Monitor.load(tmp_path / "saved", detectors).snapshot(), "old").better == "new"
    )


def test_a_spotless_detector_is_kept_unless_speed_is_asked_for():
    snapshot = fleet({"old": (20, 1e9), "new": (5, 1e9)}).snapshot()
    kept = challenge(snapshot, "old")
    assert (kept.better, kept.comparisons) == (None, {})
    assert challenge(snapshot, "old", 1000).better == "new"
    assert "new" in challenge(snapshot, "old", deadline=10).comparisons


def test_with_no_target_a_few_more_catches_do_not_buy_many_more_pages():
    snapshot = fleet({"old": (85, 5000), "new": (5, 500)}).snapshot()
    assert snapshot["new"].detections > snapshot["old"].detections
    assert challenge(snapshot, "old").better is None


@pytest.mark.parametrize(("common", "better"), [(True, None), (False, "new")])
def test_two_faults_on_fifty_streams_prove_no_challenger(common, better):
    habits = {"old": (900, 1), "new": (100, 1)}
    pumps = Fleet(faults=2, common=common, alike=0.5, false_alarms=2, streams=50)
    snapshot = pumps.feed(logs_of(habits), np.random.default_rng(0), habits).snapshot()
    assert challenge(snapshot, "old", target=86_400).better == better
