import io

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

import kmstream as km
from kmstream.advice import Questions
from kmstream.export import terminal
from kmstream.export.tables import full_tables
from kmstream.export.wording import verdict
from kmstream.survival import bootstrap
from tests.export.fleets import by_hand, charts, results_of, watched


def printed(*arguments, width=200, full=True, **fields):
    console = Console(file=io.StringIO(), width=width)
    console.print(terminal.render(results_of(*arguments, **fields), full=full))
    return console.file.getvalue()


def first_table(text):
    return text[text.index("\ndetector ") + 1 :].splitlines()


def test_a_case_worked_by_hand():
    monitor = by_hand(kind="leak", group="north")
    text = printed(monitor.snapshot(), Questions(deadline=1), worst=True)
    header, row = first_table(text)[:2]

    def under(title):
        return row[: header.index(f"  {title}") + len(title) + 2].rpartition("  ")[2]

    assert [under(title) for title in ("ARL", "MTBFA", "ADD")] == ["3.5", "5.5", "≥ 1.5"]
    assert [under(title) for title in ("false", "missed", "within 1")] == ["2", "1", "50%"]
    for part in "leak ADD", "Group north", "pump (2)", "pump at 13", "≥ A lower bound":
        assert part in text


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", ["short", "数" * 12, "x" * 45, "y" * 79])
def test_nothing_is_lost_at_80_columns(name, timed):
    detectors = {name: km.Threshold(abs, threshold=2.5)} | charts(3, 9)
    monitor = watched(detectors, timed=timed, window=9000, label_delay=120)
    questions = Questions(min_arl=100, deadline=120, tau=0.3)
    results = {n: [bootstrap(*runs, resamples=32) for runs in monitor.runs(n)] for n in detectors}
    arguments = monitor.snapshot(), questions, monitor.snapshot(recent=True)
    text = printed(*arguments, width=80, bootstrap=results)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert name in text
    lines = [" ".join(line.split()) for line in text.splitlines()]
    for table in full_tables(results_of(*arguments, bootstrap=results)):
        for block in table.blocks:
            grid = []
            for column in block:
                grid.append([column.header, *column.cells])
                if column.limits:
                    grid.append(["95%", *column.limits])
            for row in zip(*grid, strict=True):
                assert any(" ".join(row) in line for line in lines)
    for part in (
        "Recent beside",
        "waiting for labels",
        "extrapolated",
        "PFA",
        "bootstrap ADD",
        "tau ±0.3",
    ):
        assert part in text


def test_a_pipe_gets_one_line_a_row(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    terminal.console().print(terminal.render(results_of(by_hand("x" * 150).snapshot()), full=True))
    row = first_table(capsys.readouterr().out)[1]
    assert row.split()[:3] == ["x" * 150, "4.25", "3.5"]
    assert " 2 1 1 " in " ".join(row.split())


def test_names_stay_text():
    name = "[red]a[/b]\x1b[2J:smile:\n"
    monitor = by_hand(name, stream=name, kind=name, group=name)
    text = printed(monitor.snapshot(), Questions(min_arl=1), worst=True)
    assert "\x1b" not in text
    assert r"Group [red]a[/b]\x1b[2J:smile:\n" in text


def test_recent_data_that_disagree_are_said():
    monitor = watched(charts(3, 4.5), window=10_000, ticks=3000)
    for stream in range(10):
        monitor.update_many(stream, ([0] * 39 + [4]) * 10)
    text = printed(monitor.snapshot(), Questions(min_arl=120), monitor.snapshot(recent=True))
    assert "Recommended: Threshold(threshold=3)" in text
    assert "Next: Lately it has missed the target" in text
    assert "From recent data" in text


def test_failures_missing_labels_and_an_uneven_hazard_are_said():
    monitor = km.Monitor({"fragile": km.Threshold(lambda x: 1 / x, threshold=2)})
    monitor.update_many("noisy", [0.1, 0.1, 1] * 100 + [0])
    monitor.update_many("quiet", ([1] * 499 + [0.1]) * 10)
    text = printed(monitor.snapshot())
    assert "fragile failed 1 time, last with ZeroDivisionError" in text
    assert "No labelled change" in text
    assert "! The hazard is plainly not constant" in text


@pytest.mark.parametrize("timed", [False, True])
def test_by_default_the_conclusion_leads_a_few_settings_in_100_columns(timed):
    snapshot = watched(charts(*np.linspace(2, 4.9, 30).round(1)), timed=timed).snapshot()
    questions = Questions(min_arl=6000 if timed else 100)
    pick = km.recommend(snapshot, questions.min_arl)
    lines = printed(snapshot, questions, width=10_000, full=False).splitlines()
    assert lines[0].rstrip() == f"Recommended: {pick.name}"
    assert max(map(cell_len, lines)) <= 100
    rows = [line.split()[0] for line in lines if line.endswith(("proven", "noisy"))]
    assert rows == list(pick.shortlist)
    assert any(line.startswith("even ") for line in lines)
    assert "5 of 30 settings" in lines[-1]
    in_full = printed(snapshot, questions)
    assert all(name in in_full for name in snapshot)


def test_with_no_target_the_shortlist_spans_the_frontier():
    results = results_of(watched(charts(*np.linspace(2, 4.9, 30).round(1))).snapshot())
    standings = results.standings
    chosen = [standings.assessments[name] for name in standings.shortlist]
    assert len(chosen) == 5
    assert all(setting.beats_chance for setting in chosen)
    for setting in chosen:
        assert not any(
            (rival.arl or np.inf) > (setting.arl or np.inf)
            and rival.undetected.mean < setting.undetected.mean
            for rival in standings.assessments.values()
            if rival.beats_chance
        )
    assert verdict(results).headline == f"Most worth a look: {standings.focus}"
