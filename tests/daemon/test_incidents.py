"""Incidents through the daemon's API, its journal and `kmstream label`."""

import json
import signal
import time

import pytest
from typer.testing import CliRunner

import kmstream as km
from kmstream.cli import app
from tests.daemon.conftest import CHART

TIMED = {"monitor__clock": "time", "monitor__max_gap": 60}
START = 1_700_000_000  # 2023-11-14T22:13:20Z
VALUES = [9 * (index % 100 == 50) for index in range(1000)]


def feed(client, stream="pump-7"):
    """It alarms at 50, 150, and so on."""
    events = ({"stream": stream, "value": x, "time": START + i} for i, x in enumerate(VALUES))
    assert client.send_events(*events).status_code == 200


def counts(client):
    (scores,) = client.snapshot().values()
    return scores.false_alarms, scores.detections, scores.misses


def mark(client, *incidents):
    return client.post(
        "/v1/incidents", json=[{"stream": "pump-7"} | incident for incident in incidents]
    )


def listed(client, **query):
    incidents = client.get("/v1/incidents", params=query).json()["incidents"]
    return [
        (incident["start"], incident["end"], incident["kind"], incident["id"])
        for incident in incidents
    ]


def label(client, *words):
    return CliRunner().invoke(app, ["label", *map(str, words), "--url", client.daemon.url])


def test_mark_correct_and_withdraw(serving):
    with serving() as client:
        feed(client)
        answer = mark(client, {"start": 300, "end": 400}, {"start": 700, "id": 12, "kind": "jam"})
        assert answer.json() == {"events": 2, "repeated": False, "incidents": ["300", "12"]}
        assert counts(client) == (6, 2, 0)
        assert client.health("events_total", source="http") == 1002
        assert "kmstream_unended_samples 300.0" in client.get("/metrics").text
        mark(client, {"start": 298, "end": 400, "id": "300"}, {"start": 700, "end": 760, "id": 12})
        assert listed(client) == [(298, 400, None, "300"), (700, 760, None, "12")]
        assert (listed(client, last=1), counts(client)) == (listed(client)[1:], (8, 2, 0))
        twice = [client.delete("/v1/incidents?stream=pump-7&id=12") for _ in range(2)]
        assert [answer.status_code for answer in twice] == [200, 400]
        assert (len(listed(client)), counts(client)) == (1, (9, 1, 0))


@pytest.mark.slow
def test_they_are_events_too_and_survive_a_kill(spawn):
    client = spawn()
    feed(client)
    client.send_events(
        {"stream": "pump-7", "incident": {"start": 100, "end": 900, "id": "outer"}},
        {"stream": "pump-7", "incident": {"start": 300, "end": 400, "kind": "leak"}},
        {"stream": "pump-7", "label": "change", "at": 940},
        {"stream": "pump-7", "label": "recovery", "at": 960},
        {"stream": "pump-7", "label": "withdraw", "id": "outer"},
    )
    for stop in signal.SIGKILL, signal.SIGTERM:  # from the journal, then from a checkpoint
        client.process.send_signal(stop)
        client.process.wait()
        client = spawn()
        assert listed(client) == [(300, 400, "leak", "300"), (940, 960, None, "940")]
        assert counts(client) == (8, 2, 0)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"start": 10_000}, "event 2: 10000 is 1970.* not a sample index"),
        ({"start": "2022-11-14T22:20Z"}, "over a week before the stream's first sample"),
        ({"start": START + 9, "end": START + 5}, "must follow its start"),
        ({"start": "soon"}, "not a time like"),
        ({"end": START}, "missing required field `start`"),
        ({"start": START, "until": START + 1}, "unknown field `until`"),
    ],
)
def test_one_bad_incident_refuses_the_request(serving, bad, message):
    with serving(**TIMED) as client:
        feed(client)
        answer = mark(client, {"start": START + 40, "end": START + 60}, bad)
        with pytest.raises(ValueError, match=message):
            raise ValueError(answer.json()["error"])
        assert (answer.status_code, listed(client), counts(client)) == (400, [], (10, 0, 0))


@pytest.mark.parametrize("query", ["last=x", "last=-1", "which=old", "strem=a"])
def test_a_bad_query_is_refused(serving, query):
    with serving() as client:
        assert client.get(f"/v1/incidents?{query}").status_code == 400
        assert client.delete(f"/v1/incidents?{query}").status_code == 400


def test_an_incident_may_be_planned(serving):
    with serving(**TIMED) as client:
        client.send_events({"stream": "pump-7", "value": 0})
        assert mark(client, {"start": time.time() + 86400, "end": time.time() + 90000}).is_success
        assert client.snapshot().waiting_labels == 2


def test_a_mistyped_stream_is_named_with_the_nearest(serving):
    with serving() as client:
        feed(client)
        answer = client.send_events({"stream": "pump7", "label": "change", "at": 5})
        assert answer.json()["unknown_streams"] == {"pump7": ["pump-7"]}
        assert client.get("/v1/incidents").json()["unknown_streams"] == {"pump7": ["pump-7"]}
        assert "did you mean 'pump-7'?" in label(client, "incident", "Pump7", "--start", 5).output
        early = [{"stream": "new", "label": "change", "at": 5}, {"stream": "new", "value": 0}]
        assert "unknown_streams" not in client.send_events(*early).json()


def test_an_index_in_two_streams_of_one_name_needs_which(serving):
    with serving() as client:
        feed(client)
        client.send_events({"stream": "pump-7", "end": True})
        feed(client)
        words = "incident", "pump-7", "--start", 40, "--end", 60
        assert 'say which, "latest" or "earlier"' in label(client, *words).output
        assert label(client, *words, "--which", "earlier").exit_code == 0
        assert (listed(client), counts(client)) == ([], (19, 1, 0))
        assert listed(client, stream="pump-7", which="earlier") == [(40, 60, None, "40")]
        assert client.delete("/v1/incidents?stream=pump-7&id=40&which=earlier").is_success


def test_the_command_marks_corrects_and_withdraws(serving):
    with serving(**TIMED) as client:
        feed(client)
        label(client, "incident", "pump-7", "--start", START + 30, "--id", "INC-1")
        places = "--start", "2023-11-14T22:14Z", "--end", "2023-11-14T23:15+01:00"
        shown = label(client, "incident", "pump-7", *places, "--kind", "leak", "--id", "INC-1")
        assert shown.output.split()[5:] == (
            ["pump-7", "2023-11-14T22:14:00Z", "2023-11-14T22:15:00Z", "leak", "INC-1"]
        )
        assert (label(client, "incidents").output, counts(client)) == (shown.output, (9, 1, 0))
        assert "takes no --at" in label(client, "incident", "pump-7", "--at", 5).output
        assert "it has 'INC-1'" in label(client, "withdraw", "pump-7", "--id", "INC-2").output
        assert label(client, "withdraw", "pump-7", "--id", "INC-1").output == "No incidents.\n"


@pytest.mark.slow
def test_an_import_scores_as_evaluate_does_and_its_export_imports(serving, tmp_path):
    tickets, data, export = (
        tmp_path / name for name in ("tickets.csv", "data.csv", "export.jsonl")
    )
    tickets.write_text(
        "stream;opened;end;kind\n"
        "pump-7;14.11.2023 23:15:00;14.11.2023 23:20:00;leak\n"
        "pump-7;14.11.2023 23:15:00;14.11.2023 23:16:00;leak\n"
        "pump-7;14.11.2023 23:17:00;14.11.2023 23:18:00;=jam\n"
        "pump-7;14.11.2023 23:28:00;;\n"
    )
    data.write_text(
        "stream,time,x\n" + "".join(f"pump-7,{START + i},{x}\n" for i, x in enumerate(VALUES))
    )
    flags = "--incident-start", "opened", "--timezone", "Europe/Berlin"
    with serving(**TIMED) as client:
        feed(client)
        assert label(client, "import", tickets, *flags).output == "Imported 4 incidents.\n"
        assert counts(client) == (6, 3, 0)
        export.write_text(label(client, "export").output)
        before, (scores,) = listed(client), client.snapshot().values()
        assert label(client, "import", export).exit_code == 0
        assert client.post("/v1/incidents", content=export.read_bytes()).is_success
        assert listed(client) == before
    given = {"value": "x", "time": "time", "stream": "stream", "max_gap": 60}
    for options in (
        {"incidents": tickets, "incident_start": "opened", "timezone": "Europe/Berlin"},
        {"incidents": export},
    ):
        (theirs,) = km.evaluate(data, CHART, **given, **options).snapshot.values()
        assert (theirs.arl, theirs.add) == (scores.arl, scores.add)
    assert json.loads(export.read_text().splitlines()[1])["kind"] == "=jam"


def test_an_import_finds_series_by_their_labels_as_a_backtest_does(serving, tmp_path):
    (tickets := tmp_path / "tickets.csv").write_text("stream,start,end\n7,40,60\n9,40,60\n")
    with serving() as client:
        for pump in "78":
            client.send_events(*({"stream": f'{{pump="{pump}"}}', "value": x} for x in VALUES))
        assert "'9' has had no sample" in label(client, "import", tickets).output
        assert counts(client) == (19, 1, 0)


def test_a_refused_import_names_its_row_and_changes_nothing(serving, tmp_path):
    tickets = tmp_path / "tickets.csv"
    tickets.write_text("stream,start,end\npump-7,800,900\npump-7,500,400\npump-7,10,20\n")
    with serving() as client:
        feed(client)
        refused = label(client, "import", tickets)
        assert (refused.exit_code, listed(client)) == (2, [])
        assert "line 3" in refused.output
        assert "must follow its start" in refused.output
