"""The verdict in each kind of case: what it advises, and that its figures are the tables'."""

import re
from functools import cache
from html import unescape

import numpy as np
import pytest

import kmstream as km
from kmstream.advice import Questions, Standings
from kmstream.advice.pick import check_holdout
from kmstream.export import terminal
from kmstream.export.json import to_json
from kmstream.export.report import live_view, notebook_html
from kmstream.export.results import Results, review
from kmstream.export.tables import HELD_OUT, brief_tables, full_tables
from kmstream.export.wording import deployment, verdict
from tests.export.fleets import START, by_hand, charts, paged_early, uneven, watched

HOUR, DAY = 3600, 86_400
FIGURE = re.compile(r"\d(?:[\d,.]*\d)?(?:%| (?:y|d|h|min|s|ms)\b)?")


def pumps(delays, false_alarms=(3,) * 6, faults=4, together=False, seed=0):
    """A hundred days of each pump. A detector catches every fault after its delay, or none."""
    rng, templates = np.random.default_rng(seed), {name: km.External() for name in delays}
    monitor = km.Monitor(templates, clock="time", max_gap="1h")
    for pump, count in zip("abcdefghijklmnopqrstuvwxyz", false_alarms, strict=False):
        starts = START + 20 * DAY * np.arange(1, faults + 1)
        starts += 0 if together else rng.integers(0, 10 * DAY, faults)
        for start in starts:
            monitor.mark_incident(f"pump-{pump}", start, start + 2 * HOUR)
        noise = START + rng.integers(0, 19 * DAY, count) + 20 * DAY * (count < 9) * np.arange(count)
        if together:
            noise = START + rng.integers(0, 100 * DAY, count)
        pages = {
            name: sorted({*noise, *(starts + delay if delay else [])})
            for name, delay in delays.items()
        }
        monitor.record(f"pump-{pump}", pages, watched=(START, START + 100 * DAY))
    return monitor.snapshot()


def reviewed(snapshot, held=None, **asked):
    questions = Questions(**asked)
    standings, holdout = Standings(snapshot, questions), None
    if held:
        name = standings.pick
        horizon = standings.assessments[name].horizon
        holdout = check_holdout(name, "some", held[name], standings.target, horizon, snapshot[name])
        standings = Standings(snapshot, questions, holdout=holdout)
    return Results(standings, review=review(standings, snapshot), holdout=holdout)


def held_out(delay=900, **pumped):
    return reviewed(pumps({"quick": 300}), pumps({"quick": delay}, seed=1, **pumped), min_arl="7d")


TWO = {"quick": 300, "slow": 5000}
CASES = {
    "recommended": lambda: reviewed(pumps(TWO), min_arl="7d"),
    "kept": lambda: held_out(false_alarms=(5, 4, 5)),
    "little held out": lambda: held_out(false_alarms=(2,), faults=1),
    "flooded": lambda: held_out(false_alarms=(400, 2, 300, 1, 2, 2)),
    "deaf": lambda: held_out(delay=None),
    "candidate": lambda: reviewed(pumps(TWO), min_arl="25d"),
    "too noisy": lambda: reviewed(pumps(TWO), min_arl="300d"),
    "together": lambda: reviewed(pumps({"slow": 5000}, (300,) * 26, 1, True), min_arl="1h"),
    "missed together": lambda: reviewed(pumps({"deaf": None}, (3,) * 26, 1, True), in_use="deaf"),
    "no labels": lambda: reviewed(pumps(TWO, faults=0), min_arl="7d"),
    "no target": lambda: reviewed(pumps(TWO)),
    "no alarms": lambda: reviewed(watched(charts(8, 9)).snapshot()),
    "no samples": lambda: reviewed(km.Monitor(charts(3)).snapshot(), min_arl=10),
    "alone": lambda: reviewed(by_hand().snapshot()),
    "group": lambda: reviewed(uneven().snapshot(), min_arl=100),
    "lagging labels": lambda: reviewed(paged_early().snapshot()),
    "beaten": lambda: reviewed(pumps(TWO, (3,) * 20), in_use="slow", min_arl="7d"),
    "unbeaten": lambda: reviewed(pumps({"old": 300, "new": 300}), in_use="old", min_arl="7d"),
    "flawless": lambda: reviewed(pumps(TWO, (0,) * 20), in_use="slow"),
    "flawless but slow": lambda: reviewed(pumps(TWO, (0,) * 20), in_use="slow", min_arl="7d"),
}


@cache
def case(name):
    return CASES[name]()


def figures_in(tables, names):
    """Those in the rows of these settings, and in the table of the false alarms' sources."""
    cells = []
    for table in tables:
        for row, name in enumerate(table.names):
            if name in (*names, HELD_OUT) or table.key == "streams":
                cells += [name, *(column.cells[row] for column in table.columns)]
    return set(FIGURE.findall(" | ".join(cells)))


@pytest.mark.parametrize("name", CASES)
def test_every_figure_of_the_verdict_is_in_the_tables(name):
    results = case(name)
    text = " ".join(verdict(results))
    for detector in results.standings.detectors:
        text = text.replace(detector, "")
    text = re.sub(r"set (lead|settle) to \S+ \S+", "", text)  # That is a setting, and no score.
    text = re.sub(r"and \d+ more", "", text)
    quoted, names = set(FIGURE.findall(text)), [results.subject.name, results.standings.in_use]
    assert quoted or name == "no samples"
    assert quoted <= figures_in(brief_tables(results), names)
    assert quoted <= figures_in(
        [table for table in full_tables(results) if not table.folded], names
    )


@pytest.mark.parametrize("name", CASES)
def test_every_output_has_one_short_verdict_with_a_next_step(name, capsys):
    results = case(name)
    said = verdict(results)
    terminal.console().print(terminal.render(results))
    first = capsys.readouterr().out.split("\n\n")[0]
    assert first.split() == " ".join(said).split()
    assert len(first.splitlines()) <= 6
    assert len(said.step.split()) > 3
    words = live_view(results, results.standings.focus)["words"]
    for html in notebook_html(results), "".join(words.values()):
        assert html.count('class="verdict"') == 1
        assert all(line in unescape(html) for line in said)
    assert ("Recommended" in first) == (name in ("recommended", "kept", "little held out", "group"))


def test_the_held_out_figures_lead_only_if_they_say_enough():
    assert "catches 12 of 12 faults, typically in 15 min" in verdict(case("kept")).gist
    assert "catches 24 of 24 faults, typically in 5 min" in verdict(case("little held out")).gist
    assert "too little" in verdict(case("little held out")).gist


@pytest.mark.parametrize("name", ["flooded", "deaf"])
def test_a_pick_that_failed_is_not_offered(name):
    results = case(name)
    assert "Failed" in verdict(results).headline
    assert results.to_deploy is None
    assert results.subject.is_held_out
    assert 'class="recommended"' not in notebook_html(results)


def test_held_out_streams_that_flood_are_named():
    results = case("flooded")
    assert re.search(r"pump-a \(400\), pump-c \(300\)\.", verdict(results).gist)
    assert to_json(results)["holdout"]["noise"]["few"] == {"pump-a": 400, "pump-c": 300}
    assert "came from pump (50)." in verdict(case("group")).gist
    assert "pump-" not in verdict(case("recommended")).gist


def test_many_streams_get_their_total():
    assert "7.07 a day from the 6" in verdict(case("flooded")).gist  # 707 in 100 days
    assert "one in 5.56 d from the 6" in verdict(case("recommended")).gist  # 18 in 100 days


@pytest.mark.parametrize("name", ["together", "missed together"])
def test_faults_that_began_together_are_said_to_be_one(name):
    assert "26 are only 1 piece" in verdict(case(name)).step
    assert "lower" not in verdict(case(name)).step


def test_a_pick_that_misses_most_faults_is_not_simply_to_be_run():
    monitor = km.Monitor({"pager": km.External()})
    starts = [10_000 * number + 37 * number**2 for number in range(1, 31)]
    for start in starts:
        monitor.mark_incident("pump", start, start + 10)
    monitor.record("pump", {"pager": starts[::3]}, watched=(0, 400_000))
    said = verdict(reviewed(monitor.snapshot(), min_arl=1000))
    assert said.headline == "Recommended: pager"
    assert "misses most" in said.step


def test_a_group_or_a_hint_is_the_next_step():
    assert "use Threshold(threshold=4) in loud" in verdict(case("group")).step
    assert "lead to 41 s" in verdict(case("lagging labels")).step


@pytest.mark.parametrize(
    ("name", "rival"),
    [("beaten", "quick"), ("unbeaten", None), ("flawless", None), ("flawless but slow", "quick")],
)
def test_a_rival_is_offered_only_if_it_is_shown_to_be_better(name, rival):
    results = case(name)
    assert results.to_deploy == rival
    assert verdict(results).headline.endswith(rival or results.standings.in_use)


def test_nothing_is_to_deploy_beside_a_detector_in_use_that_is_as_good():
    snapshot = watched(km.sweep(km.detectors.CUSUM(0, 1), threshold=[5, 5.1])).snapshot()
    alone = reviewed(snapshot, min_arl=100)
    (other,) = set(snapshot) - {alone.standings.recommended}
    beside = reviewed(snapshot, min_arl=100, in_use=other)
    assert deployment(alone)
    assert deployment(beside) is None
    assert "recommended" not in str(live_view(beside, other)).lower()
