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
from tests.oracle import Case, Loud, counted, expected, follow, mark, monitor_of

RULES = st.fixed_dictionaries(
    {
        "changes": st.sampled_from(["fault", "shift"]),
        "runs": st.sampled_from(["all", "all", "first"]),
        "max_delay": st.none() | st.integers(0, 5),
        "settle": st.integers(0, 3),
    }
)
SEEDS = st.integers(0, 2**32).map(np.random.default_rng)


def random_case(rng, longest=40):
    length = int(rng.integers(1, longest))

    def some(*shares, beyond=0):
        return np.flatnonzero(rng.random(length + beyond) < rng.choice(shares)).tolist()

    missing = some(0, 0.1, 0.5)
    alarms = [i for i in some(0.02, 0.2, 0.7) if i not in missing]
    return Case(length, alarms, some(0, 0.05, 0.3, beyond=2), some(0.05, 0.3, beyond=2), missing)


def random_fleet(rng):
    return [random_case(rng) for _ in range(rng.integers(1, 5))]


def interleaved(rng, cases):
    streams = rng.permutation([s for s, case in enumerate(cases) for _ in range(case.length)])
    samples = [iter(case.samples()) for case in cases]
    return [(int(stream), next(samples[stream])) for stream in streams]


def play(rng, monitor, cases):
    """Batches of samples, with labels at any time, twice, or wrong and withdrawn, and reads."""
    samples = interleaved(rng, cases)
    chores = []
    for stream, case in enumerate(cases):
        for at, change in case.labels():
            chores += [
                (rng.random(), "mark", stream, at, change) for _ in range(rng.integers(1, 3))
            ]
        for at in set(rng.integers(0, case.length, 3).tolist()) - {*case.changes, *case.recoveries}:
            first, second = sorted(rng.random(2))
            chores += [(first, "mark", stream, at, at % 3 > 0), (second, "unmark", stream, at, 0)]
    cuts = np.sort(rng.integers(0, len(samples) * 3 // 2 + 1, len(chores))).tolist()
    for start, stop, chore in zip([0, *cuts], [*cuts, None], [*sorted(chores), None], strict=True):
        batch = samples[start:stop]
        if rng.random() < 0.5:
            monitor.update_many([stream for stream, _ in batch], [x for _, x in batch])
        else:
            for stream, x in batch:
                monitor.update(stream, x)
        if rng.random() < 0.6:
            monitor.snapshot()
        if rng.random() < 0.02:
            monitor = pickle.loads(pickle.dumps(monitor))
        if chore:
            _, what, stream, at, change = chore
            if what == "unmark":
                monitor.unmark(stream, at)
            elif rng.random() < 0.2:
                monitor.mark_many([stream], [at], [change])
            else:
                mark(monitor, stream, at, change)
    return monitor, samples


@settings(max_examples=300)
@given(SEEDS, RULES)
def test_any_order_of_labels_and_any_batching(rng, rules):
    cases = random_fleet(rng)
    monitor, _ = play(rng, km.Monitor({"d": Loud(), "mute": Loud(1)}, **rules), cases)
    snapshot = monitor.snapshot()
    assert counted(snapshot["d"]) == expected(cases, **rules)
    assert counted(snapshot["mute"]) == expected([replace(c, alarms=[]) for c in cases], **rules)
    assert snapshot["d"] == monitor_of(cases, **rules).snapshot()["d"]


@given(SEEDS, RULES)
def test_any_split_and_merge(rng, rules):
    cases = random_fleet(rng) + random_fleet(rng)
    shards = rng.integers(0, 3, len(cases))
    parts = [[c for c, n in zip(cases, shards, strict=True) if n == shard] for shard in range(3)]
    total = sum(km.Snapshot.loads(monitor_of(part, **rules).snapshot().dumps()) for part in parts)
    assert counted(total["d"]) == expected(cases, **rules)
    assert total == monitor_of(cases, **rules).snapshot()


@given(SEEDS, RULES)
def test_lists_and_baselines(rng, rules):
    cases = random_fleet(rng)
    monitor, _ = play(rng, km.Monitor({"d": Loud()}, **rules), cases)
    monitor.end_many(range(len(cases)))
    followed = [follow(case, **rules) for case in cases]
    missed = [
        (s, r.start) for s, (_, rs) in enumerate(followed) for r in rs if r.outcome != "alarm"
    ]
    false = [[len(r.samples) for r in runs if r.outcome == "alarm"] for runs, _ in followed]
    watched = [set(range(case.length)) - set(case.missing) for case in cases]
    unchanged = [
        duration
        for case, indices, durations in zip(cases, watched, false, strict=True)
        if not case.changes or case.changes[0] > max(indices, default=-1)
        for duration in durations
    ]
    scores = monitor.snapshot()["d"]
    assert sorted(miss[:2] for miss in monitor.missed("d")) == missed
    assert scores.misses == len(missed)
    noise = {stream: len(each) for stream, each in enumerate(false) if each}
    assert {it.stream: it.false_alarms for it in monitor.noisiest("d")} == noise
    assert scores.lb_arl == (pytest.approx(np.mean(unchanged)) if unchanged else None)


@settings(max_examples=200)
@given(SEEDS, RULES, st.integers(1, 4))
def test_a_short_history_refuses_old_labels_and_keeps_the_rest_right(rng, rules, history):
    case = random_case(rng, longest=300)
    monitor, accepted = km.Monitor({"d": Loud()}, history=history, **rules), []
    due = [(at + rng.integers(-3, 12), at, change) for at, change in case.labels()]
    for index, x in enumerate(case.samples()):
        monitor.update_many("s", [x])
        for at, change in (label for when, *label in due if when == index):
            try:
                mark(monitor, "s", at, change)
                accepted.append((at, change))
            except HistoryError:
                assert at <= index
    case.changes = [at for at, change in accepted if change]
    case.recoveries = [at for at, change in accepted if not change]
    assert counted(monitor.snapshot()["d"]) == expected([case], **rules)


def less(now, then):
    return tuple(
        {cell: n for cell in {*a, *b} if (n := a.get(cell, 0) - b.get(cell, 0))}
        for a, b in zip(now, then, strict=True)
    )


@settings(max_examples=200)
@given(SEEDS, RULES, st.integers(1, 90))
def test_the_recent_window_is_now_less_then(rng, rules, window):
    cases = random_fleet(rng)
    monitor, samples = play(rng, km.Monitor({"d": Loud()}, window=window, **rules), cases)
    current = (len(samples) - 1) * 12 // window
    old = Counter(s for n, (s, _) in enumerate(samples) if n * 12 // window <= current - 12)
    assert len(samples) - old.total() <= window
    then = [replace(case, length=old[stream]) for stream, case in enumerate(cases)]
    wanted = less(expected(cases, **rules), expected(then, **rules))
    assert counted(monitor.snapshot(recent=True)["d"]) == wanted


@given(SEEDS, RULES, st.integers(1, 90))
def test_the_wrapper_agrees_with_the_monitor(rng, rules, window):
    case = random_case(rng, longest=200)
    detector = km.Monitored(Loud(), window=window, **rules)
    for x in case.samples():
        detector.update(x)
        if rng.random() < 0.02:
            detector = pickle.loads(pickle.dumps(detector))
    for at, change in case.labels():
        (detector.mark_change if change else detector.mark_recovery)(at)
    monitor = monitor_of([case], window=window, **rules)
    for recent in (False, True):
        ours, theirs = detector.snapshot(recent), monitor.snapshot(recent)
        assert (ours["Loud"], ours.samples, ours.missing) == (
            theirs["d"],
            case.length,
            theirs.missing,
        )


@given(SEEDS, RULES, st.integers(1, 20))
def test_label_delay_counts_only_what_is_old_enough(rng, rules, delay):
    cases = random_fleet(rng)
    monitor, _ = play(rng, km.Monitor({"d": Loud()}, label_delay=delay, **rules), cases)
    old = [replace(case, length=max(case.length - delay, 0)) for case in cases]
    snapshot = monitor.snapshot()
    assert counted(snapshot["d"]) == expected(old, **rules)
    young = [(c, i) for c, o in zip(cases, old, strict=True) for i in range(o.length, c.length)]
    assert snapshot.pending == sum(i not in case.missing for case, i in young)
    if rules["runs"] == "all":
        assert snapshot["d"].pending_alarms == sum(i in case.alarms for case, i in young)


@given(SEEDS, RULES)
def test_groups_split_the_fleet(rng, rules):
    cases = random_fleet(rng)
    monitor = monitor_of(cases, **rules)
    whole = monitor.snapshot()["d"]
    for stream in range(len(cases)):
        monitor.assign(stream, "wrong")
        monitor.assign(stream, ["even", "odd"][stream % 2])
    snapshot = monitor.snapshot()
    assert counted(snapshot.groups["even"]["d"]) == expected(cases[::2], **rules)
    assert counted(snapshot.groups["wrong"]["d"]) == ({}, {})
    assert snapshot["d"] == whole


@given(SEEDS)
def test_score_agrees_with_a_first_run_monitor(rng):
    cases = [random_case(rng) for _ in range(20)]
    cases = [Case(case.length, case.alarms[:1], case.changes[:1]) for case in cases]
    scores = km.score(
        [min(case.alarms, default=None) for case in cases],
        [min(case.changes, default=-1) for case in cases],
        [case.length for case in cases],
    )
    monitor = monitor_of(cases, runs="first")
    monitor.end_many(range(20))
    assert counted(scores) == expected(cases, runs="first")
    assert scores == monitor.snapshot()["d"]
