import json

import pytest
from typer.testing import CliRunner

from kmstream.cli import app


def run(url, *words):
    return CliRunner().invoke(app, ["label", *words, "--url", url])


def test_mark_list_and_withdraw(serving):
    with serving() as client:
        url, name = client.daemon.url, "hall 1/pump&7"
        client.send_events(*[{"stream": name, "value": value} for value in (0, 0, 9)])
        marked = run(url, "change", name, "--at", "1", "--kind", "leak")
        assert marked.output.splitlines()[1].split("  ") == [name, "1", " change", "leak"]
        assert [scores.add.mean for scores in client.snapshot().values()] == [1]
        run(url, "recovery", name)
        listed = json.loads(run(url, "list", "--json").output)["labels"]
        assert [(row["at"], row["label"]) for row in listed] == [(1, "change"), (3, "recovery")]
        assert run(url, "withdraw", name, "--at", "1").exit_code == 0
        assert [scores.false_alarms for scores in client.snapshot().values()] == [1]
        assert "shows no label at 1" in run(url, "withdraw", name, "--at", "1").output


def test_options_may_stand_anywhere_and_be_named_like_an_action(serving):
    with serving() as client:
        url = client.daemon.url
        client.send_events(*[{"stream": "list", "value": 0}] * 3)
        words = ["label", "--url", url, "--json", "--kind", "export", "change", "--at=1", "list"]
        (marked,) = json.loads(CliRunner().invoke(app, words).output)["labels"]
    assert marked == {"stream": "list", "at": 1, "label": "change", "kind": "export"}


def test_each_action_has_its_own_help():
    helps = {
        action: CliRunner().invoke(app, ["label", action, "--help"]).output
        for action in ("incident", "import", "list")
    }
    assert [action for action in helps if "--start" in helps[action]] == ["incident"]
    assert [action for action in helps if "--timezone" in helps[action]] == ["import"]


def test_a_refusal_of_one_event_names_no_line(serving):
    with serving() as client:
        assert "line" not in run(client.daemon.url, "change", "a", "--at", "2026-05-01").output


def test_a_listed_time_withdraws_its_label(serving):
    with serving(monitor__clock="time", monitor__max_gap=60) as client:
        url = client.daemon.url
        assert "waits" in run(url, "change", "a").output
        client.send_events({"stream": "a", "value": 0})
        shown = run(url, "list", "a").output.splitlines()[1].split()[1]
        assert run(url, "withdraw", "a", "--at", shown).output == "No labels.\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["change"], "STREAM"),
        (["incident", "a"], "--start"),
        (["--kind=leak", "recovery", "a"], "takes no --kind"),
        (["withdraw", "a"], "needs `at`"),
        (["change", "a", "--at", "2026-05-01"], "not a sample index"),
    ],
)
def test_mistakes(serving, words, message):
    with serving() as client:
        result = run(client.daemon.url, *words)
    assert result.exit_code == 2
    assert message in result.output


def test_the_token_comes_from_the_environment(serving, monkeypatch):
    monkeypatch.setenv("KMSTREAM_TOKEN", "hunter2")
    with serving() as client:
        assert run(client.daemon.url, "list").output == "No labels.\n"
        monkeypatch.delenv("KMSTREAM_TOKEN")
        assert "set KMSTREAM_TOKEN" in run(client.daemon.url, "list").output
    assert "cannot reach" in run(client.daemon.url, "list").output


def test_import_chooses_rows_and_refuses_times_without_a_zone(serving, tmp_path):
    rows = ["stream,start,status", "a,2026-07-01 10:00,Stop", "a,2026-07-02 10:00,Notice"]
    (file := tmp_path / "work.csv").write_text("\n".join(rows))
    with serving(monitor__clock="time", monitor__max_gap=60) as client:
        url, words = client.daemon.url, ("import", str(file), "--where", "status=Stop")
        assert "--timezone" in run(url, *words).output
        assert run(url, *words, "--timezone", "Europe/Berlin").exit_code == 0
        assert [row.split()[1] for row in run(url, "list").output.splitlines()[1:]] == [
            "2026-07-01T08:00:00Z"
        ]
