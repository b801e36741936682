"""Alarms that stand and clear, and `lead`: the worked cases, by every way in."""

import json
from collections import Counter
from pathlib import Path

import pytest

import kmstream as km
from tests.oracle import Case, Level, counted, expected, follow_all, mark, monitor_of

CASES = list(map(json.loads, Path(__file__).with_name("standing.jsonl").read_text().splitlines()))
START = 1_700_000_000


def with_early_labels(case, lead):
    return monitor_of([case], levels=True, lead=lead).snapshot()["d"]


def with_labels_after_the_end(case, lead):
    monitor = km.Monitor({"d": Level()}, lead=lead)
    for x in case.samples():
        monitor.update("s", x)
        monitor.snapshot()
    monitor.end("s")
    for label in reversed(case.labels()):
        mark(monitor, "s", *label)
    return monitor.snapshot()["d"]


def wrapped_with_labels_on_time(case, lead):
    detector = km.Monitored(Level(), lead=lead)
    for index, x in enumerate(case.samples()):
        if index in case.changes:
            detector.mark_change()
        if index in case.recoveries:
            detector.mark_recovery()
        detector.update(x)
        detector.snapshot()
    return detector.scores


def from_a_log_of_raises_and_clears(case, lead):
    monitor = km.Monitor({"d": km.External()}, lead=lead)
    monitor.record("s", {}, watched=(0, case.length))
    for raised, cleared in case.excursions():
        monitor.record("s", {"d": [(raised, None)]})
        monitor.snapshot()
        monitor.record("s", {"d": [(None, cleared)] if cleared else []})
    for label in case.labels():
        mark(monitor, "s", *label)
    return monitor.snapshot()["d"]


def read(worked):
    active = [index for index, sign in enumerate(worked["active"]) if sign == "#"]
    changes, recoveries = ([fault[end] for fault in worked["faults"]] for end in (0, 1))
    wanted = tuple(
        Counter((int(run.rstrip("+")), not run.endswith("+")) for run in worked[name])
        for name in ("clean_runs", "delays")
    )
    return Case(len(worked["active"]), active, changes, recoveries), wanted


@pytest.mark.parametrize("worked", CASES, ids=[case["case"] for case in CASES])
def test_the_oracle_gives_the_worked_case(worked):
    case, wanted = read(worked)
    assert expected([case], levels=True, lead=worked["lead"]) == wanted
    assert len(follow_all(case, levels=True, lead=worked["lead"])[2]) == worked["stood"]


@pytest.mark.parametrize("worked", CASES, ids=[case["case"] for case in CASES])
@pytest.mark.parametrize(
    "way",
    [
        with_early_labels,
        with_labels_after_the_end,
        wrapped_with_labels_on_time,
        from_a_log_of_raises_and_clears,
    ],
)
def test_worked_case(worked, way):
    case, wanted = read(worked)
    scores, clean = way(case, worked["lead"]), sum(d * n for (d, _), n in wanted[0].items())
    assert counted(scores) == wanted
    assert scores.time_in_alarm == pytest.approx(worked["stood"] / (worked["stood"] + clean))


def pages(**rules):
    """Ten perfect pages, each with an incident that was opened 20 s after it."""
    monitor = km.Monitor({"pager": km.External()}, clock="time", max_gap="1m", **rules)
    raised = [START + 3600 * hour for hour in range(1, 11)]
    monitor.record("db", {"pager": [(at, at + 300) for at in raised]}, (START, START + 39_600))
    for at in raised:
        monitor.mark_change("db", at + 20)
        monitor.mark_recovery("db", at + 600)
    return monitor.snapshot()["pager"]


def test_a_lead_credits_pages_that_came_before_their_incidents():
    assert (pages().false_alarms, pages().misses) == (10, 10)
    assert pages().time_in_alarm == pytest.approx(200 / (39_600 - 5800))
    scores = pages(lead="1m")
    assert (scores.false_alarms, scores.misses, scores.detections, scores.early) == (0, 0, 10, 10)
    assert (scores.add.mean, scores.time_in_alarm) == (0, 0)


def test_on_the_time_clock_an_alarm_stands_until_its_clearing_sample_but_not_in_an_outage():
    monitor = km.Monitor({"d": Level()}, clock="time", max_gap=10)
    monitor.update_many("s", [0, 1, 1, 1, 0, 0], [START + t for t in (0, 4, 6, 500, 503, 511)])
    scores, alarms = monitor.snapshot()["d"], monitor.trace("d").alarms
    assert counted(scores) == ({(4, True): 1, (8, False): 1}, {})
    assert scores.time_in_alarm == pytest.approx(5 / 17)
    assert (alarms.at.tolist(), alarms.cleared.tolist()) == ([START + 4], [START + 503])


def test_a_label_at_the_next_sample_reaches_back_by_its_lead():
    monitor = km.Monitor({"d": Level()}, clock="time", max_gap=10, lead=5)
    monitor.update_many("s", [0, 0, 1], [START, START + 8, START + 10])
    assert monitor.snapshot()["d"].false_alarms == 1
    monitor.mark_change("s")
    monitor.update("s", 1, START + 12)
    assert counted(monitor.snapshot()["d"]) == ({(7, False): 1}, {(0, True): 1})


def test_a_label_that_passes_to_the_next_stream_takes_its_lead_along():
    monitor = km.Monitor({"d": Level()}, clock="time", max_gap=10, lead=5)
    monitor.mark_change("s", START + 12)
    monitor.update_many("s", [0, 1], [START, START + 10])
    assert monitor.snapshot()["d"].early == 1
    monitor.end("s")
    assert counted(monitor.snapshot()["d"]) == ({(10, True): 1}, {})


@pytest.mark.parametrize(
    ("alarm", "message"),
    [
        ((5, 3), "cannot clear before it is raised"),
        ((5, 10), "outside what was watched"),
        ((None, None), "a raise, a clear or both"),
        ((1, 2, 3), "a raise, a clear or both"),
    ],
)
def test_an_impossible_outside_alarm_is_refused_with_the_rest_of_its_call(alarm, message):
    monitor = km.Monitor({"d": km.External()})
    with pytest.raises(ValueError, match=message):
        monitor.record("s", {"d": [(1, 2), alarm]}, watched=(0, 10))
    assert monitor.streams() == []
