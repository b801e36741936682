"""A detector that joins late and is backfilled, against one that ran on those samples."""

import numpy as np
import pytest
from river import drift

from kmstream import Monitor, Threshold
from kmstream.detectors import CUSUM, Limit, Standardise
from kmstream.monitor import Backfiller, Tracker, monitor_of, tracker_of

OLD = {"old": Threshold(abs, 2)}
NEW = {
    "chart": CUSUM(threshold=2, warmup=20),
    "limit": Limit(high=1, deadband=1),
    "steps": Standardise(warmup=100) | Limit(high=1),
    "river": drift.PageHinkley(threshold=3, min_instances=5),
}
RULES = [
    {},
    {"changes": "shift", "max_delay": 9, "settle": 3},
    {"runs": "first"},
    {"lead": 4, "window": 300, "label_delay": 15},
    {"clock": "time", "max_gap": 4, "lead": 3},
]


class Story:
    """Three streams with gaps and faults, of which the third starts late."""

    def __init__(self, seed, rules):
        rng = np.random.default_rng(seed)
        self.timed, self.rules = "clock" in rules, rules
        self.streams = np.where(
            np.arange(900) < 500, rng.integers(0, 2, 900), rng.integers(0, 3, 900)
        )
        self.values = np.where(rng.random(900) < 0.03, np.nan, rng.normal(size=900))
        self.times = 1.7e9 + np.cumsum(rng.integers(1, 4, 900)) / 2
        self.indices = np.array(
            [np.sum(self.streams[:n] == stream) for n, stream in enumerate(self.streams)]
        )
        self.faults = [(n, n + 25) for n in range(130, 850, 140)]

    def feed(self, monitor, start, stop):
        values, times, indices = self.columns(start, stop)
        monitor.update_many(self.streams[start:stop], values, times, indices=indices)

    def columns(self, start, stop):
        part = slice(start, stop)
        if self.timed:
            return self.values[part], self.times[part], None
        return self.values[part], None, self.indices[part]

    def label(self, monitor, start=0):
        places = self.times if self.timed else self.indices
        for first, last in self.faults:
            if first > start:
                monitor.mark_change(int(self.streams[first]), places[first])
                monitor.mark_recovery(int(self.streams[first]), places[first] + last - first)

    def backfilled(self, kept_from, there_until=0, labelled=False, **rules):
        """The new detectors are there until some sample, and come back at sample 600."""
        monitor = with_detectors(Monitor(OLD | NEW, **self.rules, **rules), OLD | NEW)
        if labelled:
            self.label(monitor)
        self.feed(monitor, 0, there_until)
        monitor = with_detectors(monitor, OLD)
        self.feed(monitor, there_until, 600)
        monitor = with_detectors(monitor, OLD | NEW)
        self.feed(monitor, 600, 700)
        serials = np.array([tracker_of(monitor).serials(n)[0] for n in range(3)])
        for last in 400, 700:  # the first attempt is cut short by a restart
            monitor = with_detectors(monitor, OLD | NEW)
            backfiller = Backfiller(tracker_of(monitor))
            for start in range(kept_from, last, 31):
                stop = min(start + 31, last)
                backfiller.feed(serials[self.streams[start:stop]], *self.columns(start, stop))
                backfiller.hand_over()
        backfiller.finish()
        self.feed(monitor, 700, 900)
        return monitor


def with_detectors(monitor, detectors):
    tracker = Tracker.restore(monitor.checkpoint(), detectors, {}, backfills=True)
    tracker.send_samples_to(lambda samples: None)
    return monitor_of(tracker)


def scores(snapshot, names):
    return {name: snapshot[name] for name in names}


def means(scores):
    return scores.arl.mean, scores.add.mean, scores.mtbfa.mean, scores.time_in_alarm


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(("seed", "there_until"), [(0, 0), (1, 0), (2, 140), (3, 333), (4, 600)])
def test_with_every_sample_kept_it_is_as_if_it_had_always_been_there(seed, there_until, rules):
    story, always = Story(seed, rules), Monitor(OLD | NEW, **rules)
    monitor = story.backfilled(0, there_until)
    story.feed(always, 0, 900)
    for labelled in monitor, always:
        story.label(labelled)
    assert monitor.snapshot() == always.snapshot() == monitor.snapshot().shared
    if "window" in rules:
        assert monitor.snapshot(recent=True) == always.snapshot(recent=True)


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("seed", range(3))
def test_it_has_the_scores_of_a_start_at_the_first_kept_sample(seed, rules):
    story, later, old = Story(seed, rules), Monitor(NEW, **rules), Monitor(OLD, **rules)
    monitor = story.backfilled(kept_from=235)
    story.feed(later, 235, 900)
    story.feed(old, 0, 900)
    for labelled in monitor, later, old:
        story.label(labelled, start=235)
    snapshot = monitor.snapshot()
    assert scores(snapshot, NEW) == scores(later.snapshot(), NEW)
    assert snapshot["old"] == old.snapshot()["old"]
    for name in NEW:
        assert means(snapshot.shared[name]) == means(later.snapshot()[name])


@pytest.mark.parametrize("rules", RULES)
def test_it_counts_far_more_alarms_than_history_holds(rules):
    story, always = Story(0, rules), Monitor(OLD | NEW, **rules)
    monitor = story.backfilled(0, labelled=True, history=8)
    story.label(always)
    story.feed(always, 0, 900)
    assert monitor.snapshot() == always.snapshot()
    assert len(monitor.timeline(0).alarms["limit"]) <= 20
