"""Shared incidents against the oracle, and against plain ones, however their labels come."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmstream as km
from tests import oracle
from tests.oracle import Level, Loud
from tests.runs.cases import FLEETS, RULES, Play, cases, plays


@st.composite
def incidents(draw, streams):
    """Each has its own start, so that no two are one change."""
    found = []
    for start in draw(st.sets(st.integers(0, 25), min_size=1, max_size=3)):
        end = draw(st.none() | st.integers(start + 1, start + 12))
        names = sorted(draw(st.sets(st.integers(0, streams - 1), min_size=1)))
        if end and draw(st.booleans()):
            names = ["*"]
        found.append(km.Incident(names, start, end, None, f"INC-{start}"))
    return found


def expected(fleet, shared, levels, **rules):
    def is_in(stream, incident):
        is_named = stream in incident.stream or "*" in incident.stream
        return is_named and oracle.is_member(fleet[stream], incident.end)

    clean, delays, early, labelled = Counter(), Counter(), 0, []
    for stream, case in enumerate(fleet):
        spans = [(one.start, one.end) for one in shared if is_in(stream, one)]
        labelled.append(oracle.sharing(case, spans, rules["changes"]))
        cleans, own = oracle.follow(labelled[-1], **rules, levels=levels)
        own = [run for run in own if run.start not in dict(spans)]
        clean.update((len(run.samples), run.outcome == "alarm") for run in cleans)
        delays.update(
            (0 if run.early else len(run.samples) - 1, run.outcome == "alarm") for run in own
        )
        early += sum(run.early for run in own)
    for one in shared:
        members = [(case, levels) for n, case in enumerate(labelled) if is_in(n, one)]
        if joint := oracle.follow_shared(members, one.start, **rules):
            length, run = joint
            delays[length - 1, run.outcome == "alarm"] += 1
            early += run.early
    return dict(clean), dict(delays), early


def found(monitor):
    scores = monitor.snapshot()["d"]
    return *oracle.counted(scores), scores.early


def new_monitor(levels, **rules):
    return km.Monitor({"d": Level() if levels else Loud()}, **rules)


@given(plays(), RULES, st.booleans(), st.data())
def test_they_count_as_the_oracle_says_however_they_come(play, rules, levels, data):
    """Each comes at any time, and may be wrong at first or come twice. One more is withdrawn."""
    shared, chores = data.draw(incidents(len(play.cases))), []
    moments = st.lists(st.integers(0, len(play.samples) + 5), min_size=2, max_size=2).map(sorted)
    for one in shared:
        wrongs = one, one._replace(end=None), one._replace(start=0), one._replace(stream=[0])
        first, second = data.draw(moments)
        chores += [(first, "share", *data.draw(st.sampled_from(wrongs))), (second, "share", *one)]
    first, second = data.draw(moments)
    chores += [(first, "share", ["?"], 4, 19, "jam", "wrong"), (second, "unshare", "wrong")]
    chores = sorted(play.chores + chores, key=lambda chore: chore[0])
    monitor = play._replace(chores=chores).on(new_monitor(levels, **rules))

    assert found(monitor) == (right := expected(play.cases, shared, levels, **rules))
    trace = monitor.trace("d")
    assert Counter(zip(trace.changes.delay, trace.changes.outcome == 0, strict=True)) == right[1]
    assert set(trace.members.change) == set(range(len(trace.changes.at)))


@given(FLEETS, RULES, st.booleans(), st.integers(1, 3), st.data())
def test_what_members_forget_stays_counted(fleet, rules, levels, history, data):
    """The streams come one after another, and each is released before the next begins."""
    shared = data.draw(incidents(len(fleet)))
    monitor = new_monitor(levels, **rules, history=history)
    monitor.mark_incidents(shared)
    for stream, case in enumerate(fleet):
        for at, change in case.labels():
            oracle.mark(monitor, stream, at, change)
        chores = [(moment, "read") for moment in range(0, case.length, 2)] + [(20, "pickle")]
        samples = [(stream, x) for x in case.samples()]
        monitor = Play([case], samples, sorted(chores)).on(monitor)
        if stream < len(fleet) - 1:
            monitor.end(stream)
            for _ in range(history):
                monitor.update("other", None)
                monitor.end("other")
            monitor.trace("d")
    assert found(monitor) == expected(fleet, shared, levels, **rules)


@given(FLEETS, RULES, RULES, st.data())
def test_they_are_counted_again_under_new_rules(fleet, old, new, data):
    shared, new["runs"] = data.draw(incidents(len(fleet))), old["runs"]
    monitor = oracle.monitor_of(fleet, **old)
    monitor.mark_incidents(shared)
    monitor.snapshot()
    monitor = km.Monitor.restore(monitor.checkpoint(), **new)
    assert found(monitor) == expected(fleet, shared, False, **new)


@pytest.mark.parametrize("clock", [{}, {"clock": "time", "max_gap": 2}], ids=["samples", "time"])
@given(case=cases(), rules=RULES, levels=st.booleans(), data=st.data())
def test_on_one_stream_they_score_as_plain_ones_do(clock, case, rules, levels, data):
    """It holds after every sample, in the recent window too."""
    lengths = {"window": st.sampled_from([3, 12, 24]), "label_delay": st.sampled_from([None, 3])}
    rules |= clock | data.draw(st.fixed_dictionaries(lengths))
    plain, shared = new_monitor(levels, **rules), new_monitor(levels, **rules)
    for one in data.draw(incidents(1)):
        if oracle.is_member(case, one.end):
            plain.mark_incident(0, one.start, one.end, "leak")
            shared.mark_incident([0], one.start, one.end, "leak")
    for index, x in enumerate([*case.samples(), "end"]):
        for monitor in plain, shared:
            if x != "end":
                monitor.update(0, x, index if clock else None)
            elif not rules["lead"]:  # A plain label ahead of a stream's end goes to the next one.
                monitor.end(0)
        for recent in False, True:
            assert shared.snapshot(recent)["d"] == plain.snapshot(recent)["d"], (index, recent)
