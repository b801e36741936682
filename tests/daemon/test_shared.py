"""Incidents that several streams share, through the daemon and `kmstream label`."""

import json
import signal

import pytest

import kmstream as km
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.events import decode_message
from tests.daemon.conftest import CHART
from tests.daemon.test_incidents import START, TIMED, counts, label
from tests.servers import wait_for

# Each alarms once, at this second. The first two do so within the ticket.
PODS = {"api-1": 120, "api-2": 130, "api-3": 300, "db-1": 310}
TICKET = {"start": START + 100, "end": START + 200, "id": "T"}
ONE_FAULT = (2, 1, 0)
SERIES = {f'cpu{{env="prod", job="{pod[:-2]}", pod="{pod}"}}': alarm for pod, alarm in PODS.items()}


def samples(pods):
    return [
        {"stream": pod, "time": START + second, "value": 9 * (second == alarm)}
        for pod, alarm in pods.items()
        for second in range(400)
    ]


def listed(client, **query):
    incidents = client.get("/v1/incidents", params=query).json()["incidents"]
    return [(incident["stream"], incident["start"] - START) for incident in incidents]


@pytest.mark.parametrize("streams", [["api-1", "api-2", "api-3"], ["api-*"], "api-?", "*"])
def test_it_is_marked_corrected_and_withdrawn_whole(serving, streams):
    ticket, names = TICKET | {"stream": streams}, [streams] if type(streams) is str else streams
    with serving(**TIMED) as client:
        client.send_events(*samples(PODS))
        answer = client.post("/v1/incidents", json=ticket).json()
        assert answer == {"events": 1, "repeated": False, "incidents": ["T"]}
        assert counts(client) == ONE_FAULT
        assert [scores.add.mean for scores in client.snapshot().values()] == [20]
        assert listed(client) == listed(client, stream="api-3") == [(names, 100)]
        assert client.post("/v1/incidents", json=ticket | {"stream": "api-1"}).status_code == 400
        client.post("/v1/incidents", json=ticket | {"start": START + 150})
        assert (listed(client), counts(client)) == ([(names, 150)], (4, 0, 1))
        assert client.delete("/v1/incidents?id=T").is_success
        assert (listed(client), counts(client)) == ([], (4, 0, 0))


@pytest.mark.parametrize("lateness", [0, 1])
@pytest.mark.parametrize("place", [0, 500, 1600])
def test_a_source_may_send_it_anywhere_among_unsorted_samples(serving, lateness, place):
    events = samples(PODS)[::-1]
    events.insert(place, {"stream": ["api-*"], "incident": TICKET})
    message = decode_message(json.dumps(events).encode(), "topic")
    with serving(**TIMED, lateness=lateness) as client:
        client.daemon._writer.submit(Delivery.of_messages("mqtt", [message], True)).result()
        wait_for(lambda: client.snapshot().samples == 1600)
        assert counts(client) == ONE_FAULT


@pytest.mark.parametrize(
    "event",
    [
        {"stream": ["a", "b"], "value": 1},
        {"stream": ["a", "b"], "label": "change", "at": 5},
        {"stream": ["a", "b"], "incident": {"start": 5}, "end": True},
        {"stream": ["a", "b"], "incident": {"start": 5, "end": 4}},
        {"stream": [], "incident": {"start": 5}},
        {"stream": [["a"]], "incident": {"start": 5}},
    ],
)
def test_a_bad_event_of_several_streams_refuses_the_request(serving, event):
    with serving() as client:
        answer = client.send_events({"stream": ["a", "c"], "incident": {"start": 1}}, event)
        assert (answer.status_code, answer.json()["line"], listed(client)) == (400, 2, [])


def test_a_name_that_looks_like_a_pattern_keeps_its_own_incident(serving):
    with serving(**TIMED) as client:
        client.send_events(*samples({"a*": 300, "ab": 120}), {"stream": "a*", "incident": TICKET})
        assert (listed(client), counts(client)) == ([("a*", 100)], (2, 0, 1))


def test_names_and_patterns_that_fit_nothing_are_told_of(serving):
    with serving(**TIMED) as client:
        client.send_events(*samples(PODS))
        answer = client.post("/v1/incidents", json=TICKET | {"stream": ["db1", "web-*", "api-*"]})
        assert list(answer.json()["unknown_streams"]) == ["db1", "web-*"]
        client.post("/v1/incidents", json=TICKET | {"stream": "web-*", "id": "U"})
        assert [stray["id"] for stray in client.get("/page/strays").json()] == ["U"]


@pytest.mark.slow
def test_it_survives_a_kill_and_is_one_fault_for_a_detector_that_is_added(spawn):
    flags = "--clock", "time", "--max-gap", "60"
    client = spawn(*flags)
    client.send_events({"stream": ["api-*"], "incident": TICKET}, *samples({"api-3": 300}))
    for stop, pod in (signal.SIGKILL, "api-2"), (signal.SIGTERM, "api-1"):
        client.process.send_signal(stop)
        client.process.wait()
        client = spawn(*flags)
        client.send_events(*samples({pod: PODS[pod]}))
        assert (listed(client), counts(client)) == ([(["api-*"], 100)], (1, 1, 0))
    client.process.terminate()
    client.process.wait()
    client = spawn(*flags, "--detector", "Limit:high=5")

    def delays():
        return [(len(scores.delays), scores.add.mean) for scores in client.snapshot().values()]

    wait_for(lambda: delays() == [(1, 20), (1, 20)])


def test_the_command_marks_and_withdraws_it(serving):
    span = "--start", TICKET["start"], "--end", TICKET["end"], "--id", "T"
    with serving(**TIMED) as client:
        assert "no sample" in label(client, "incident", "job=api", *span).output
        client.send_events(*samples(SERIES))
        assert counts(client) == ONE_FAULT
        label(client, "incident", "api-3", "db-1", *span)
        assert (len(listed(client)), counts(client)) == (1, (4, 0, 1))
        assert label(client, "withdraw", "--id", "T").output == "No incidents.\n"


@pytest.mark.parametrize(
    ("pods", "cells", "covers_later"),
    [
        (SERIES, ["job=api"], True),
        (SERIES, ["job:api"], True),
        (SERIES, ["api"], True),
        (SERIES, ["api-*"], True),
        (SERIES, ['cpu{job="api",env="prod"}'], True),
        (SERIES, ['["api", "outage", "prod"]'], True),
        (SERIES, ["JOB=API"], False),
        (SERIES, ["api-1", "api-2"], False),
        (PODS, ["api-*"], True),
        (PODS, ['["api-1", "api-2"]'], False),
        (PODS, ["api-1", "api-2", "api-3"], True),
        (PODS, [None], True),
    ],
)
def test_an_import_counts_as_evaluate_does(serving, tmp_path, pods, cells, covers_later):
    """The second ticket reuses the id. The first pod has ended, and the third comes later."""
    tickets, data, export = (tmp_path / f"{name}.jsonl" for name in ("tickets", "data", "export"))
    later = {"start": START + 290, "end": START + 305}
    rows = [TICKET | span | {"stream": cell} for span in ({}, later) for cell in cells]
    tickets.write_text("\n".join(map(json.dumps, rows)))
    first, _, third, _ = pods
    late = samples({third: pods[third]})
    early = samples({pod: alarm for pod, alarm in pods.items() if pod != third})
    data.write_text("\n".join(map(json.dumps, early + late * covers_later)))
    keywords = {} if cells[0] else {"incident_stream": "*"}
    with serving(**TIMED) as client:
        client.send_events(*early, {"stream": first, "end": True})
        for _ in range(2):
            imported = label(client, "import", tickets, *["--incident-stream=*"] * len(keywords))
            assert imported.stdout == "Imported 2 incidents.\n"
        client.send_events(*late * covers_later)
        export.write_text(label(client, "export").stdout)
        before = listed(client)
        assert (label(client, "import", export).exit_code, listed(client)) == (0, before)
        ours, (scores,) = counts(client), client.snapshot().values()
    assert ours == ((1, 2, 0) if covers_later else (1, 1, 1))
    given = {"value": "value", "time": "time", "stream": "stream", "max_gap": 60}
    for options in {"incidents": tickets, **keywords}, {"incidents": export}:
        (theirs,) = km.evaluate(data, CHART, **given, **options).snapshot.values()
        assert (theirs.false_alarms, theirs.detections, theirs.misses) == ours
        assert theirs.add.mean == scores.add.mean
