"""However the same facts arrive, the counts are the oracle's."""

import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmstream as km
from kmstream.monitor import HistoryError
from kmstream.runs.trace import DETECTING, FALSE
from tests.oracle import (
    Case,
    Level,
    Loud,
    counted,
    expected,
    expected_extras,
    follow,
    follow_all,
    mark,
    monitor_of,
)
from tests.runs.cases import FLEETS, RULES, cases, plays

LEVELS = {"pulse": False, "level": True}


def both(**rules):
    return km.Monitor({"pulse": Loud(), "level": Level()}, **rules)


def check(snapshot, fleet, **rules):
    for name, levels in LEVELS.items():
        scores = snapshot[name]
        assert counted(scores) == expected(fleet, levels=levels, **rules)
        extras = expected_extras(fleet, levels=levels, **rules)
        assert (scores.time_in_alarm, scores.early) == pytest.approx(extras)


@settings(max_examples=300)
@given(plays(), RULES)
def test_any_order_of_labels_and_any_batching(play, rules):
    monitor = km.Monitor({"pulse": Loud(), "level": Level(), "mute": Loud(1)}, **rules)
    snapshot = play.on(monitor).snapshot()
    check(snapshot, play.cases, **rules)
    mute = [replace(case, alarms=[]) for case in play.cases]
    assert counted(snapshot["mute"]) == expected(mute, **rules)
    assert snapshot["pulse"] == monitor_of(play.cases, **rules).snapshot()["d"]


@given(st.lists(FLEETS, min_size=2, max_size=3), RULES, st.booleans())
def test_any_split_and_merge(shards, rules, levels):
    fleet, rules = [case for shard in shards for case in shard], rules | {"levels": levels}
    dumps = [monitor_of(shard, **rules).snapshot().dumps() for shard in shards]
    total = sum(map(km.Snapshot.loads, dumps))
    assert counted(total["d"]) == expected(fleet, **rules)
    assert total == monitor_of(fleet, **rules).snapshot()


@given(plays(), RULES, st.sampled_from(list(LEVELS)))
def test_lists_and_baselines(play, rules, name):
    fleet, monitor = play.cases, play.on(both(**rules))
    monitor.end_many(range(len(fleet)))
    followed = [follow(case, levels=LEVELS[name], **rules) for case in fleet]
    missed = [
        (s, r.start) for s, (_, rs) in enumerate(followed) for r in rs if r.outcome != "alarm"
    ]
    false = [[len(r.samples) for r in runs if r.outcome == "alarm"] for runs, _ in followed]
    watched = [set(range(case.length)) - set(case.missing) for case in fleet]
    unchanged = [
        duration
        for case, indices, durations in zip(fleet, watched, false, strict=True)
        if not case.changes or case.changes[0] > max(indices, default=-1)
        for duration in durations
    ]
    scores = monitor.snapshot()[name]
    assert sorted(miss[:2] for miss in monitor.missed(name)) == missed
    assert scores.misses == len(missed)
    noisy = {stream: len(durations) for stream, durations in enumerate(false) if durations}
    assert {noise.stream: noise.false_alarms for noise in monitor.noisiest(name)} == noisy
    assert monitor.trace(name).misses(last=2) == monitor.missed(name)[-2:]
    assert scores.lb_arl == (pytest.approx(np.mean(unchanged)) if unchanged else None)


@given(cases(), RULES)
def test_a_trace_gives_each_alarm_its_effect_and_its_clear(case, rules):
    trace = monitor_of([case], levels=True, **rules).trace("d")
    clean, delays, stood = follow_all(case, levels=True, **rules)
    alarms, changes = trace.alarms, trace.changes
    for effect, runs in (FALSE, clean), (DETECTING, delays):
        ends = [run.samples[-1] for run in runs if run.outcome == "alarm"]
        assert alarms.at[alarms.effect == effect].tolist() == ends
    if rules["runs"] == "all":
        clears = [None if np.isnan(at) else at for at in alarms.cleared]
        assert list(zip(alarms.at, clears, strict=True)) == case.excursions()
    assert list(zip(changes.at, changes.delay, changes.early, strict=True)) == [
        (run.start, len(run.samples) - 1, run.early) for run in delays
    ]
    assert (trace.clean.stop - trace.clean.start).tolist() == [len(run.samples) for run in clean]
    assert trace.standing.duration.sum() == len(stood)


@settings(max_examples=200)
@given(cases(most=50), RULES, st.integers(1, 4), st.lists(st.integers(-12, 12), min_size=1))
def test_a_short_history_refuses_old_labels_and_keeps_the_rest_right(case, rules, history, lags):
    monitor, accepted = both(history=history, **rules), []
    labels = enumerate(case.labels())
    due = [(max(at + lags[n % len(lags)], 0), at, change) for n, (at, change) in labels]
    for index, x in enumerate(case.samples()):
        for at, change in (label for when, *label in due if when == index):
            try:
                mark(monitor, "s", at, change)
                accepted.append((at, change))
            except HistoryError:
                assert at < index
        monitor.update_many("s", [x])
    case.changes = [at for at, change in accepted if change]
    case.recoveries = [at for at, change in accepted if not change]
    for name, scores in monitor.snapshot().items():
        if not scores.too_late:
            assert counted(scores) == expected([case], levels=LEVELS[name], **rules)


def less(now, then):
    return tuple(
        {cell: n for cell in {*a, *b} if (n := a.get(cell, 0) - b.get(cell, 0))}
        for a, b in zip(now, then, strict=True)
    )


@settings(max_examples=150)
@given(plays(), RULES, st.integers(1, 90))
def test_the_recent_window_is_now_less_then(play, rules, window):
    fleet, samples = play.cases, play.samples
    recent = play.on(both(window=window, **rules)).snapshot(recent=True)
    current = (len(samples) - 1) * 12 // window
    old = Counter(s for n, (s, _) in enumerate(samples) if n * 12 // window <= current - 12)
    assert len(samples) - old.total() <= window
    then = [replace(case, length=old[stream]) for stream, case in enumerate(fleet)]
    for name, levels in LEVELS.items():
        wanted = less(*(expected(streams, levels=levels, **rules) for streams in (fleet, then)))
        assert counted(recent[name]) == wanted


@given(cases(most=40), RULES, st.integers(1, 90), st.integers(0, 100), st.booleans())
def test_the_wrapper_agrees_with_the_monitor(case, rules, window, pickled_at, levels):
    detector = km.Monitored(Level() if levels else Loud(), window=window, **rules)
    for index, x in enumerate(case.samples()):
        detector.update(x)
        if index == pickled_at:
            detector = pickle.loads(pickle.dumps(detector))
    for at, change in case.labels():
        (detector.mark_change if change else detector.mark_recovery)(at)
    monitor = monitor_of([case], levels, window=window, **rules)
    for recent in (False, True):
        wrapped, monitored = detector.snapshot(recent), monitor.snapshot(recent)
        assert list(wrapped.values()) == [monitored["d"]]
        assert (wrapped.samples, wrapped.missing) == (case.length, monitored.missing)


@given(plays(), RULES, st.integers(1, 20))
def test_label_delay_counts_only_what_is_old_enough(play, rules, delay):
    fleet, snapshot = play.cases, play.on(both(label_delay=delay, **rules)).snapshot()
    old = [replace(case, length=max(case.length - delay, 0)) for case in fleet]
    check(snapshot, old, **rules)
    young = [(c, i) for c, o in zip(fleet, old, strict=True) for i in range(o.length, c.length)]
    assert snapshot.pending == sum(i not in case.missing for case, i in young)
    if rules["runs"] == "all":
        assert snapshot["pulse"].pending_alarms == sum(i in case.alarms for case, i in young)


@given(FLEETS, RULES, st.booleans())
def test_groups_split_the_fleet(fleet, rules, levels):
    monitor = monitor_of(fleet, levels, **rules)
    whole = monitor.snapshot()["d"]
    for stream in range(len(fleet)):
        monitor.assign(stream, "wrong")
        monitor.assign(stream, ["even", "odd"][stream % 2])
    snapshot = monitor.snapshot()
    assert counted(snapshot.groups["even"]["d"]) == expected(fleet[::2], levels=levels, **rules)
    assert counted(snapshot.groups["wrong"]["d"]) == ({}, {})
    assert snapshot["d"] == whole


@given(cases(), RULES, st.data())
def test_outside_alarms_in_any_order_and_in_any_pieces(case, rules, data):
    monitor = km.Monitor({"d": km.External()}, **rules)
    monitor.update_many("s", case.samples())
    for label in case.labels():
        mark(monitor, "s", *label)
    whole = case.excursions()
    pieces = data.draw(st.permutations(whole + [(raised, None) for raised, _ in whole]))
    for alarm in pieces:
        monitor.snapshot()
        monitor.record("s", {"d": [alarm]})
    inside = [raised + 1 for raised, cleared in whole if cleared and raised + 1 not in case.missing]
    monitor.record("s", {"d": inside + [(None, cleared) for _, cleared in whole if cleared]})
    assert monitor.snapshot()["d"] == monitor_of([case], levels=True, **rules).snapshot()["d"]


@given(st.lists(cases(), min_size=1, max_size=8))
def test_score_agrees_with_a_first_run_monitor(fleet):
    fleet = [Case(case.length, case.alarms[:1], case.changes[:1]) for case in fleet]
    scores = km.score(
        [min(case.alarms, default=None) for case in fleet],
        [min(case.changes, default=-1) for case in fleet],
        [case.length for case in fleet],
    )
    monitor = monitor_of(fleet, runs="first")
    monitor.end_many(range(len(fleet)))
    assert counted(scores) == expected(fleet, runs="first")
    assert scores == monitor.snapshot()["d"]
