"""One incident is one fault, in every input of `evaluate`."""

import json
import time

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from kmstream.runs.outcomes import ALARMED
from tests import servers

SPEC = "Limit:high=1"
START = int(time.time()) // 60 * 60 - 86_400  # A daemon wants recent times.
SINCE = pd.Timestamp(START, unit="s", tz="UTC")
PERIOD = {"since": SINCE, "until": SINCE + pd.Timedelta(minutes=99)}

# By pod: its first and last minute, and the minutes in which it alarms.
PODS = {
    "api-1": (0, 25, [5, 24]),
    "api-2": (0, 99, [27, 50]),
    "api-3": (21, 99, [23, 66]),  # It is born in the first incident, and is the first to alarm.
    "api-4": (70, 99, [90]),
    "db": (0, 99, [22, 64]),
}
# The second is missed, and the last two overlap on api-2 and api-3.
TICKETS = [("api-*", 20, 30), ("*", 40, 45), ('["db", "api-2"]', 60, 65), ("api-*", 63, 75)]
# The false alarms are api-1's at 5, api-2's at 50, api-4's at 90 and db's at 22.
EXPECTED = {"faults": 4, "delays": [180, 180, 240], "false": 4}


def samples(pods=PODS):
    return pd.DataFrame(
        {"pod": pod, "t": START + 60 * minute, "x": 2.0 * (minute in alarms)}
        for pod, (first, last, alarms) in pods.items()
        for minute in range(first, last + 1)
    )


def tickets(rows=TICKETS, **columns):
    table = pd.DataFrame(rows, columns=["stream", "start", "end"]).assign(**columns)
    return table.assign(start=START + 60 * table.start, end=START + 60 * table.end)


def evaluated(incidents, data=None, **keywords):
    data = samples() if data is None else data
    columns = {"value": "x", "time": "t", "stream": "pod"}
    return km.evaluate(data, SPEC, incidents=incidents, **columns, **keywords)


def facts(snapshot):
    [scores] = snapshot.values()
    changes = scores.trace().changes
    delays = sorted(changes.delay[changes.outcome == ALARMED].tolist())
    return {"faults": len(scores.delays), "delays": delays, "false": scores.false_alarms}


def test_patterns_and_lists_on_pods_that_come_and_go():
    assert facts(evaluated(tickets()).snapshot) == EXPECTED


def test_rows_are_one_incident_only_with_one_id_and_one_start():
    rows = [("api-1", 20, 30), ("api-2", 20, 30), ("api-3", 20, 30), ("db", 60, 65)]
    assert facts(evaluated(tickets(rows, id="T1")).snapshot)["delays"] == [180, 240]
    for ids in {}, {"id": list("abcd")}, {"id": ""}:
        assert facts(evaluated(tickets(rows, **ids)).snapshot)["delays"] == [120, 240, 240, 420]


def test_each_row_of_a_ticket_has_its_own_end():
    rows = [("api-2", 20, 26), ("db", 20, 70)]
    found = facts(
        evaluated(tickets(rows, id=7), samples().query("pod in ['api-2', 'db']")).snapshot
    )
    assert found == {"faults": 1, "delays": [120], "false": 2}


def test_a_pod_that_died_in_the_lead_detects_a_late_ticket():
    pods = {"api-1": (0, 25, [24]), "api-2": (0, 99, []), "api-3": (0, 99, [])}
    found = facts(evaluated(tickets([("api-*", 28, 40)]), samples(pods), lead="5m").snapshot)
    assert found == {"faults": 1, "delays": [0], "false": 0}


def test_a_pod_that_is_born_long_after_a_shift_does_not_detect_it():
    pods = {"api-1": (0, 30, []), "api-2": (0, 30, []), "api-3": (70, 99, [90])}
    shift = tickets([("api-*", 20, 20)])
    found = facts(evaluated(shift, samples(pods), changes="shift").snapshot)
    assert found == {"faults": 1, "delays": [], "false": 1}


def test_kinds():
    [scores] = evaluated(tickets(kind=["leak", "wear", "", "leak"])).snapshot.values()
    changes = scores.trace().changes
    assert [changes.kind[i] for i in changes.at.argsort()] == ["leak", "wear", None, "leak"]


def test_four_tickets_on_a_service_of_fifty_pods_are_four_faults():
    rng, pods = np.random.default_rng(0), {}
    for pod in range(50):
        born = 20 * pod
        pods[f'errors{{job="api",pod="{pod}"}}'] = born, born + rng.integers(180, 540), [born + 1]
    rows = [("api", start, start + 30) for start in (110, 410, 710, 1010)]
    # Each pod alarms as it starts, and one starts ten minutes into each ticket but the last.
    expected = {"faults": 4, "delays": [660] * 3, "false": 47}
    assert facts(evaluated(tickets(rows), samples(pods)).snapshot) == expected


def test_the_sample_clock():
    data = {name: np.where(np.arange(50) == at, 2.0, 0) for name, at in (("a", 17), ("b", 14))}
    incidents = pd.DataFrame({"start": [10], "end": [20]})
    snapshot = km.evaluate(data, SPEC, incidents=incidents, incident_stream="*").snapshot
    assert facts(snapshot) == {"faults": 1, "delays": [4], "false": 0}


def test_an_alarm_log():
    log = samples().query("x > 0").assign(state="alarm")
    result = km.evaluate(alarms=log, stream="pod", time="t", incidents=tickets(), **PERIOD)
    assert facts(result.snapshot) == EXPECTED


@pytest.mark.slow
def test_a_query_and_a_rule(program, free_port, tmp_path):
    rows = [(f'x{{pod="{row.pod}"}}', row.x, row.t) for row in samples().itertuples()]
    rules = tmp_path / "rules.yml"
    rules.write_text("groups: [{name: g, rules: [{alert: A, expr: x > 1}]}]")
    with servers.with_history(program, tmp_path, free_port(), rows) as server:
        keywords = {"prometheus": server.url, "incidents": tickets(), **PERIOD}
        assert facts(km.evaluate(detectors=SPEC, query="x", **keywords).snapshot) == EXPECTED
        rule = km.evaluate(rules=rules, **keywords).alerts["A"].evaluation.snapshot["A"]
    assert (len(rule.delays), rule.detections, rule.false_alarms) == (4, 3, 4)


def test_a_held_out_table_has_its_own_streams_incidents():
    held = samples().assign(pod=lambda table: table.pod + "b", t=lambda table: table.t + 6000)
    later = [("*", 120, 130), ("api-?b", 160, 175)]
    result = evaluated(tickets(TICKETS + later), holdout=held, min_arl="10m")
    assert facts(result.snapshot) == EXPECTED
    assert (len(result.holdout.scores.delays), result.holdout.scores.detections) == (2, 2)


def test_more_streams_than_history_holds():
    """Each pod lives for four minutes, and alarms in its last."""
    count = 12_000
    pods, minutes = np.divmod(np.arange(4 * count), 4)
    data = pd.DataFrame(
        {"pod": pods, "t": START + 60 * (pods // 100 + minutes), "x": minutes // 3 * 2}
    )
    [scores] = evaluated(tickets([("*", 0, 50), ("*", 60, 200)]), data).snapshot.values()
    assert (len(scores.delays), scores.detections, scores.false_alarms) == (2, 2, 1000)


@pytest.mark.parametrize("lead", [0, 180])
def test_a_state_folder_gives_the_daemon_s_scores(tmp_path, lead):
    keys = {"monitor.clock": "time", "monitor.max_gap": 600, "monitor.lead": lead}
    config = load(None, {"listen": "127.0.0.1:0", "state": str(tmp_path), "detectors": SPEC} | keys)
    incidents = tickets([*TICKETS, ('["api-1", "db"]', 26, 28), ("db", 80, 85)], kind="leak")
    with Daemon(config) as daemon:
        rows = samples().sort_values("t").itertuples()
        daemon.submit({"stream": row.pod, "time": row.t, "value": row.x} for row in rows)
        for stream, start, end, kind in incidents.itertuples(index=False):
            named = json.loads(stream) if "[" in stream else [stream] if "*" in stream else stream
            incident = {"start": start, "end": end, "kind": kind}
            daemon.submit([{"stream": named, "incident": incident}])
        [live] = daemon.monitor.snapshot().values()
    [found] = km.evaluate(tmp_path, SPEC).snapshot.values()
    assert len(found.delays) == 6
    assert found.row() == live.row()
