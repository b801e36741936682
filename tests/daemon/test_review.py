"""The queue and the ranking, against a slow count from the samples themselves."""

import pickle

import numpy as np
import pytest

import kmstream as km
from kmstream.daemon.web.review import QUEUE_PAGE, Raised, excursions, queue, ranking, survey
from kmstream.monitor import review, tracker_of

GAP, LIMITS = 30, {"low": 2.2, "high": 2.8}


def monitor_of(**rules):
    return km.Monitor({name: km.Threshold(abs, limit) for name, limit in LIMITS.items()}, **rules)


def spikes(length, *places):
    return [9.0 if index in places else 0.0 for index in range(length)]


def surveyed(monitor, stream=None, which=None):
    return survey(tracker_of(monitor).cohorts(stream, which=which), GAP)


def waiting(monitor, fleet=None, **choices):
    fleet, shown, offset = fleet or surveyed(monitor), [], 0
    while offset is not None:
        page = queue(fleet, lambda *stream: surveyed(monitor, *stream), offset=offset, **choices)
        assert len(page.items) <= QUEUE_PAGE
        shown, offset = shown + page.items, page.next
    return shown


@pytest.mark.parametrize("seed", range(20))
def test_alarms_that_stand_or_lie_close_are_one_excursion(seed):
    rng = np.random.default_rng(seed)
    stream, at = rng.integers(3, size=40), rng.integers(1500, size=40).astype(float)
    until = at + rng.choice([0, 0, 5, 200], 40)
    expected = []
    for owner, start, end in sorted(zip(stream, at, until, strict=True)):
        if expected and expected[-1][0] == owner and start <= expected[-1][3] + GAP:
            last = expected[-1]
            last[2:] = start, max(last[3], end), last[4] + 1
        else:
            expected.append([owner, start, start, end, 1])
    joined = excursions(Raised(stream, at, until, np.zeros(40, int)), 1, GAP)
    assert np.column_stack(joined[:5]).tolist() == expected


@pytest.mark.parametrize("label_delay", [None, 150])
def test_the_queue_and_the_counts_are_those_of_the_samples(monkeypatch, label_delay):
    monkeypatch.setattr(review, "_SIGNALS", 40)  # so that there are many cohorts
    rng, monitor = np.random.default_rng(1), monitor_of(label_delay=label_delay)
    places, false, missed, scored, judged = np.arange(600), {}, {}, [], []
    for number in range(12):
        name, values, start = f"s{number}", rng.normal(size=600), int(rng.integers(400))
        monitor.assign(name, "odd" if number % 2 else "even")
        monitor.update_many(name, values)
        monitor.mark_incident(name, start, start + 40)
        monitor.mark_false(name, 100, 200)
        monitor.mark_false(name, 120, 130)
        faulty, alarmed = (start <= places) & (places < start + 40), abs(values) > LIMITS["low"]
        false[name], missed[name] = places[alarmed & ~faulty], int(not alarmed[faulty].any())
        scored += [at for at in false[name] if at < 600 - (label_delay or 0)]
        judged += [at for at in false[name] if 100 <= at <= 200]
    before, fleet = monitor.snapshot().dumps(), surveyed(monitor)
    assert monitor.snapshot().dumps() == before
    assert len(scored) == monitor.snapshot()["low"].false_alarms
    assert fleet.reviewed()["low"] == len(judged) / len(scored)

    ranked = ranking(fleet, "low")
    assert {row.name: (row.false_alarms, row.misses) for row in ranked.streams} == {
        name: (len(at), missed[name]) for name, at in false.items()
    }
    assert [row.false_alarms for row in ranked.streams] == sorted(map(len, false.values()))[::-1]
    assert sum(row.misses for row in ranked.groups) == sum(missed.values()) > 0
    assert ranking(fleet, "low", "misses").streams[0].misses == 1

    expected = set()
    for name, at in false.items():
        left = at[(at < 100) | (at > 200)]
        parts = np.split(left, np.flatnonzero(np.diff(left) > GAP) + 1)
        expected |= {(name, part[0], part[-1]) for part in parts}
    items = waiting(monitor)
    assert {(excursion.stream, excursion.start, excursion.stop) for excursion in items} == expected
    assert [excursion.start for excursion in items] == sorted(
        excursion[1] for excursion in expected
    )[::-1]
    strong = [excursion for excursion in items if excursion.detectors == ["low", "high"]]
    assert waiting(monitor, detector="high") == strong
    assert all(
        excursion in strong for excursion in waiting(monitor, order="strongest")[: len(strong)]
    )


def test_an_old_survey_shows_nothing_that_has_been_judged_since():
    monitor = monitor_of()
    monitor.update_many("a", spikes(400, 10, 100, 200))
    old = surveyed(monitor)
    monitor.mark_false("a", 10, 10)
    monitor.mark_incident("a", 195, 205)
    assert [excursion.start for excursion in waiting(monitor, old)] == [100]


def test_a_verdict_stays_with_its_stream_when_the_name_is_used_again():
    monitor = monitor_of()
    monitor.update_many("a", spikes(200, 10, 100))
    monitor.mark_false("a", 10, 10)
    monitor.end("a")
    monitor.update_many("a", spikes(200, 10, 100))
    monitor = pickle.loads(pickle.dumps(monitor))
    left = [("latest", 100), ("latest", 10), ("earlier", 100)]
    assert [(excursion.which, excursion.start) for excursion in waiting(monitor)] == left
    with pytest.raises(ValueError, match="say which"):
        monitor.mark_false("a", 100, 100)
    monitor.mark_false("a", 100, 100, which="earlier")
    monitor.unmark_false("a", 0, 50, which="earlier")
    assert [(excursion.which, excursion.start) for excursion in waiting(monitor)] == [
        *left[:2],
        ("earlier", 10),
    ]


def test_a_verdict_leaves_history_with_its_stream():
    monitor = monitor_of(history=1)
    for name in "abcd":  # the later ones take the rows of the earlier
        monitor.update_many(name, spikes(20, 10))
        assert [excursion.stream for excursion in waiting(monitor)] == [name]
        monitor.mark_false(name, 10, 10)
        monitor.end(name)


def test_times_tell_the_streams_of_one_name_apart():
    monitor, start = monitor_of(clock="time", max_gap=10), 1.7e9 + 0.123456
    for day in 0, 86400:
        monitor.update_many("a", spikes(50, 7), start + day + np.arange(50.0))
        monitor.end("a")
    new, old = waiting(monitor)
    assert (new.start - start, old.start - start) == pytest.approx((86407, 7))
    monitor.mark_false("a", old.start, old.stop)
    assert waiting(monitor) == [new]


@pytest.mark.parametrize(
    ("stream", "start", "stop", "cause"),
    [("b", 1, 2, "no samples"), ("a", 5, 20, "last sample, at 19"), ("a", 5, 4, "before its")],
)
def test_a_verdict_on_what_nobody_can_have_seen_is_refused(stream, start, stop, cause):
    monitor = monitor_of()
    monitor.update_many("a", spikes(20, 10))
    with pytest.raises(ValueError, match=cause):
        monitor.mark_false(stream, start, stop)
    assert (monitor.streams(), len(waiting(monitor))) == (["a"], 1)


def test_a_search_takes_words_in_any_case_and_puts_the_very_name_first():
    monitor = monitor_of()
    for name, noise in {"Pump-7": 0, "Pump-70": 2, "pump-71": 1, "fan-7": 3}.items():
        monitor.update_many(name, spikes(9, *range(noise)))
    fleet = surveyed(monitor)

    def names(search):
        return [row.name for row in ranking(fleet, "low", search=search).streams]

    assert names("7 PUMP") == ["Pump-70", "pump-71", "Pump-7"]
    assert names("Pump-7") == ["Pump-7", "Pump-70", "pump-71"]
    assert names("valve") == []
