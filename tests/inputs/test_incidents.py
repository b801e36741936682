"""Incidents as paging tools, ticket systems and Grafana export them."""

import json
from pathlib import Path

import pytest

from kmstream.inputs.incidents import StreamFinder
from tests.servers import answering, reply

FLAGS = (
    "evaluate",
    "data.csv",
    "--value=x",
    "--time=t",
    "--stream=s",
    "--detector=tests.oracle.Loud",
)
NOON = 1_709_294_400  # 1 March 2024, UTC


@pytest.fixture(autouse=True)
def data(cli):
    """Two services, both of which alarm at 12:20 and 12:50."""
    rows = [
        f"{name},2024-03-01T12:{minute:02}:00Z,{int(minute in (20, 50))}"
        for name in ("api", "db")
        for minute in range(60)
    ]
    Path("data.csv").write_text("\n".join(["s,t,x", *rows]))


def counts(cli, text, *flags):
    Path("incidents").write_text(text)
    (scores,) = cli.json(*FLAGS, "--incidents=incidents", *flags)["detectors"].values()
    return scores["detections"], scores["add"]["mean"], scores["false_alarms"]


def test_a_pager_s_csv(cli):
    text = (
        "id,description,service_name,created_on,resolved_on\n"
        'Q1,"Slow,\nthen down",API,2024-03-01T04:15:00-08:00,2024-03-01T04:30:00-08:00\n'
        "Q2,Elsewhere,mail,2024-03-01T04:15:00-08:00,2024-03-01T04:15:00-08:00\n"
    )
    flags = "--incident-start=created_on", "--incident-end=resolved_on"
    assert counts(cli, text, *flags, "--incident-stream=service_name") == (1, 300, 3)
    result = cli(*FLAGS, "--incidents=incidents", *flags, "--incident-stream=service_name")
    assert "1 of 2 incidents are left out, as the data has no stream named 'mail'" in result.stderr
    assert "--incident-stream '*'" in cli.error(*FLAGS, "--incidents=incidents", *flags)
    assert counts(cli, text) == counts(cli, text.replace("_", " ").title()) == (1, 300, 3)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_pager_s_api_with_an_open_incident(cli, indent):
    incident = {
        "created_at": "2024-03-01T12:15:00Z",
        "resolved_at": None,
        "service": {"summary": "db"},
    }
    incident["teams"] = [{"id": "T1"}]
    text = json.dumps({"incidents": [incident], "more": False}, indent=indent)
    flags = "--incident-start=created_at", "--incident-end=resolved_at"
    assert counts(cli, text, *flags, "--incident-stream=service.summary") == (1, 300, 2)
    assert counts(cli, text) == (1, 300, 2)
    Path("incidents").write_text(text.replace("false", "true"))
    assert "one page of a longer list" in cli.error(*FLAGS, "--incidents=incidents")


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (
            "Summary,Created,Resolved,Labels,Labels,Labels\n"
            "Slow,01/Mar/24 12:15 PM,01/Mar/24 12:30 PM,outage,db,\n"
            "Typo,01/Mar/24 12:40 PM,01/Mar/24 12:40 PM,api,,\n",
            ["--incident-stream=Labels"],
        ),
        (
            "number,opened_at,resolved_at,closed_at,cmdb_ci\n"
            "INC1,2024-03-01 12:15:00,2024-03-01 12:30:00,2024-03-08 12:30:00,db\n",
            [],
        ),
        (
            '{"issues": [{"fields": {"created": "2024-03-01T13:15:00.000+0100", '
            '"resolutiondate": "2024-03-01T13:30:00.000+0100", "labels": ["db"]}}]}',
            ["--incident-stream=fields.labels"],
        ),
    ],
)
def test_tickets(cli, text, flags):
    assert counts(cli, text, "--timezone=UTC", *flags) == (1, 300, 3)


def test_an_open_incident_outlasts_a_later_one(cli):
    text = "stream,start,end\ndb,2024-03-01T12:15Z,\ndb,2024-03-01T12:30Z,2024-03-01T12:35Z\n"
    assert counts(cli, text)[2] == 2
    assert counts(cli, text, "--changes=shift")[2] == 3


def annotation(start, end, *tags):
    return {"time": (NOON + 60 * start) * 1000, "timeEnd": (NOON + 60 * end) * 1000, "tags": tags}


def test_grafana_s_annotations(cli):
    flags = "--incident-start=time", "--incident-end=timeEnd"
    text = json.dumps([annotation(15, 30, "outage", "db"), annotation(45, 55, "api", "db")])
    assert counts(cli, text, *flags, "--incident-stream=tags") == (2, 300, 1)
    assert counts(cli, text, *flags, "--incident-stream=*") == (2, 300, 0)


def test_annotations_from_the_server(cli, monkeypatch):
    """A release is a moment, with or without `timeEnd`, and so no fault."""
    release, asked = annotation(40, 40, "release", "db"), []
    annotations = [annotation(15, 30, "db"), release, {"time": release["time"], "tags": ["api"]}]

    def answer(request):
        asked.append(request.path)
        known = request.headers["Authorization"] == "Bearer secret"
        reply(request, json.dumps(annotations).encode(), 200 if known else 401)

    with answering(answer) as url:
        flag = f"--incidents={url}/grafana/api/annotations?tags=outage&limit=5"
        assert "KMSTREAM_GRAFANA_TOKEN" in cli.error(*FLAGS, flag)
        assert "ends in /api/annotations" in cli.error(*FLAGS, f"--incidents={url}")
        monkeypatch.setenv("KMSTREAM_GRAFANA_TOKEN", "secret")
        result = cli(*FLAGS, flag, "--json")
    assert asked[-1] == "/grafana/api/annotations?tags=outage&type=annotation&limit=50000"
    (scores,) = json.loads(result.stdout)["detectors"].values()
    assert (scores["detections"], scores["false_alarms"]) == (1, 3)
    assert "2 incidents end where they start, and are left out" in result.stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("api", [0, 1]),
        ("pump-7", [0]),
        ("pump-7:9100", [0]),
        ("job=db", [2]),
        ("job:db", [2]),
        ("pump-*", [0, 1]),
        ('{job="api", instance="pump-9:9100"}', [1]),
        ('up{job="db"}', [2]),
        ('down{job="db"}', []),
        ('["outage", "api", "pump-9"]', [1]),
        ('["pump-7", "db"]', [0, 2]),
        ('say "a,b"', [2]),
    ],
)
def test_a_series_answers_to_its_labels(name, expected):
    series = [
        'up{instance="pump-7:9100",job="api"}',
        'up{instance="pump-9:9100",job="api"}',
        r'up{job="db",note="say \"a,b\""}',
    ]
    assert StreamFinder(series, False).find(name) == expected


def test_annotations_that_are_moments(cli):
    flags = "--incident-start=time", "--incident-end=timeEnd", "--incident-stream=tags"
    text = json.dumps([annotation(15, 15, "db")])
    assert counts(cli, text, *flags, "--changes=shift") == (1, 300, 3)
    assert "--changes shift" in cli.error(*FLAGS, "--incidents=incidents", *flags)


def test_a_pattern_of_streams_and_times_in_two_columns(cli):
    text = "stream,day,from,to\nd*,01.03.2024,13:15,13:30\n"
    flags = [f"--incident-{flag}" for flag in ("start=day", "start=from", "end=day", "end=to")]
    assert counts(cli, text, *flags, "--timezone=Europe/Berlin", "--time-format=dmy") == (1, 300, 3)


TICKET = {"fields": {"created": "2024-03-01T12:15Z", "resolutiondate": "2024-03-01T12:30Z"}}


@pytest.mark.parametrize(
    ("first_page", "whole"),
    [
        ({"startAt": 0, "maxResults": 1, "total": 2}, {"maxResults": 50, "total": 1}),
        ({"startAt": 50, "maxResults": 50, "total": 51}, {"total": 7}),
        ({"isLast": False}, {"isLast": True}),
        ({"paging": {"next": "?offset=1"}}, {"paging": {"first": "?offset=0"}}),
        ({"next_page": "?page=2"}, {"next_page": None}),
        ({"@odata.nextLink": "?$skip=1"}, {}),
    ],
)
def test_one_page_of_a_list_is_refused(cli, first_page, whole):
    flag = "--incident-stream=*"
    assert counts(cli, json.dumps({"issues": [TICKET]} | whole), flag) == (1, 300, 2)
    Path("incidents").write_text(json.dumps({"issues": [TICKET]} | first_page))
    assert "one page of a longer list" in cli.error(*FLAGS, "--incidents=incidents", flag)


@pytest.mark.parametrize(
    "text",
    [
        "stream,start,end\n",
        "start,end",
        "Created,Resolved\n\n",
        "[]",
        '{"startAt": 0, "maxResults": 50, "total": 0, "issues": []}',
    ],
)
def test_a_list_of_no_incidents(cli, text):
    assert counts(cli, text) == (0, None, 4)
    assert "incidents has no incidents" in cli(*FLAGS, "--incidents=incidents").stderr


@pytest.mark.parametrize(
    ("end", "flags"), [("0", []), ("1970-01-01T00:00:00Z", []), ("-", ["--missing=-"])]
)
def test_ends_that_are_none(cli, end, flags):
    text = f"stream,start,end\ndb,2024-03-01T12:15Z,{end}\n"
    assert counts(cli, text, *flags) == (1, 300, 2)
    if flags:
        assert "give --missing -" in cli.error(*FLAGS, "--incidents=incidents")
