"""Detectors that join late, leave and come back."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

import kmstream as km
from tests.oracle import LOUD, QUIET, Loud, counted, expected, mark
from tests.runs.cases import RULES, cases


def with_detectors(monitor, **detectors):
    return km.Monitor.restore(monitor.checkpoint(), detectors)


@given(cases(most=25), RULES, st.integers(1, 40), st.booleans(), st.sampled_from([2, 1000]))
def test_what_is_shared_starts_when_the_last_detector_joined(case, rules, joins, late, history):
    rules = rules | {"runs": "all"}
    monitor = km.Monitor({"old": Loud()}, history=1000 if late else history, **rules)
    for label in [] if late else case.labels():
        mark(monitor, "s", *label)
    monitor.update_many("s", case.samples()[:joins])
    monitor = with_detectors(monitor, old=Loud(), new=Loud())
    for x in case.samples()[joins:]:
        monitor.update("s", x)
        monitor.snapshot()
    for label in case.labels() if late else []:
        mark(monitor, "s", *label)
    snapshot = km.Snapshot.loads(monitor.snapshot().dumps())
    assert counted(snapshot["old"]) == expected([case], **rules)
    if not rules["lead"]:  # a lead may reach back before the join
        before = sum(x is not None for x in case.samples()[:joins])
        shared = expected([case], **rules | {"skip": max(rules["skip"], before)})
        assert counted(snapshot.shared["old"]) == shared
        if rules["changes"] == "fault":
            assert counted(snapshot.shared["new"]) == shared


@given(cases(most=25), RULES, st.integers(0, 40))
def test_a_retired_detector_takes_late_labels_and_comes_back_with_its_history(case, rules, leaves):
    monitor = km.Monitor({"d": Loud()}, **rules)
    monitor.update_many("s", case.samples()[:leaves])
    monitor = with_detectors(monitor, d=Loud(1))
    monitor.update_many("s", case.samples()[leaves:])
    monitor.update_many("born meanwhile", [LOUD, QUIET])
    for label in case.labels():
        mark(monitor, "s", *label)
    monitor = with_detectors(km.Monitor.restore(monitor.checkpoint()), d=Loud())
    watched = replace(case, length=min(leaves, case.length))
    assert counted(monitor.snapshot()["d"]) == expected([watched], **rules)


def test_what_is_shared_adds_up_and_is_everything_once_the_newcomer_has_gone():
    first, second = km.Monitor({"a": Loud()}), km.Monitor({"a": Loud(), "b": Loud()})
    first.update_many("s", [LOUD] * 5)
    first = with_detectors(first, a=Loud(), b=Loud())
    first.update_many("s", [LOUD] * 2)
    second.update_many("t", [LOUD] * 3)
    total = first.snapshot() + second.snapshot()
    assert [snapshot["a"].false_alarms for snapshot in (total, total.shared)] == [10, 5]
    assert with_detectors(first, a=Loud()).snapshot().shared["a"].false_alarms == 7


def test_a_detector_that_missed_nothing_while_it_was_away_shares_everything():
    monitor = km.Monitor({"a": Loud(), "b": Loud()})
    monitor.update_many("s", [LOUD] * 5)
    monitor = with_detectors(with_detectors(monitor, a=Loud()), a=Loud(), b=Loud())
    assert monitor.snapshot().shared["b"].false_alarms == 5


def test_a_window_that_all_have_watched_is_shared_whole():
    monitor = km.Monitor({"a": Loud()}, window=12)
    monitor.update_many("s", [LOUD] * 20)
    monitor = with_detectors(monitor, a=Loud(), b=Loud())
    for more, wanted in (4, 4), (30, 12):
        monitor.update_many("s", [LOUD] * more)
        assert monitor.snapshot(recent=True).shared["a"].false_alarms == wanted
