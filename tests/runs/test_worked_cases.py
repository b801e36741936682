import json
from collections import Counter
from pathlib import Path

import pytest

import kmstream as km
from tests.oracle import Case, Loud, counted, expected, mark, monitor_of

CASES = [
    json.loads(line) for line in (Path(__file__).parent / "runs.jsonl").read_text().splitlines()
]


def by_oracle(case, rules):
    return expected([case], **rules)


def with_early_labels(case, rules):
    return counted(monitor_of([case], **rules).snapshot()["d"])


def with_labels_after_the_end(case, rules):
    monitor = km.Monitor({"d": Loud()}, **rules)
    for x in case.samples():
        monitor.update("s", x)
        monitor.snapshot()
    monitor.end("s")
    for at, change in reversed(case.labels()):
        mark(monitor, "s", at, change)
    return counted(monitor.snapshot()["d"])


def wrapped_with_labels_on_time(case, rules):
    detector = km.Monitored(Loud(), **rules)
    for index, x in enumerate(case.samples()):
        if index in case.changes:
            detector.mark_change()
        if index in case.recoveries:
            detector.mark_recovery()
        detector.update(x)
    return counted(detector.scores)


def recorded_from_outside(case, rules):
    monitor = km.Monitor({"d": km.External()}, **rules)
    for index in sorted(set(range(case.length)) - set(case.missing)):
        monitor.record("s", {}, watched=(index, index + 1))
    for at, change in case.labels():
        mark(monitor, "s", at, change)
    for at in reversed(case.alarms * 2):
        monitor.snapshot()
        monitor.record("s", {"d": [at]})
    return counted(monitor.snapshot()["d"])


@pytest.mark.parametrize("worked", CASES, ids=[case["case"] for case in CASES])
@pytest.mark.parametrize(
    "way",
    [
        by_oracle,
        with_early_labels,
        with_labels_after_the_end,
        wrapped_with_labels_on_time,
        recorded_from_outside,
    ],
)
def test_worked_case(worked, way):
    case = Case(**{name: worked[name] for name in Case.__annotations__ if name in worked})
    wanted = tuple(
        Counter((int(run.rstrip("+")), not run.endswith("+")) for run in worked[name])
        for name in ("clean_runs", "delays")
    )
    assert way(case, worked.get("options", {})) == wanted
