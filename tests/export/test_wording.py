import json
import threading
from html import escape

import numpy as np
import pytest

import kmstream as km
from kmstream.advice import Questions, Standings
from kmstream.export.json import to_json
from kmstream.export.report import notebook_html, report
from kmstream.export.results import LiveResults, Results, review
from kmstream.export.tables import brief_tables
from kmstream.export.wording import gist, verdict
from tests.export.fleets import MARKUP, START, by_hand, charts, paged_early, results_of, watched
from tests.export.test_prometheus import series
from tests.export.test_terminal import printed
from tests.servers import wait_for

DAY = 86_400


def test_the_conclusion_in_plain_words():
    monitor = km.Monitor({"pager": km.External()}, clock="time", max_gap="1h")
    faults = START + 12 * DAY * np.arange(1, 11)
    delays = 60 * np.array([1, 2, 3, 4, 4, 5, 6, 7, 50])  # whose mean is far from typical
    for fault in faults:
        monitor.mark_incident("pump", fault, fault + 3600)
    pages = sorted([*(faults - 5 * DAY), *(faults[:9] + delays)])
    monitor.record("pump", {"pager": pages}, watched=(START, faults[-1] + 3600))
    results = results_of(monitor.snapshot())
    assert monitor.snapshot()["pager"].mtbfa.mean == pytest.approx(12 * DAY, rel=0.01)
    days = f"{monitor.snapshot()['pager'].cautious_arl.mean / DAY:.3g} d"
    assert verdict(results).gist == (
        f"About one false alarm in {days}; catches 9 of 10 faults, typically in 4 min."
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: km.Monitor(charts(3)), "No normal time counted yet; no fault labelled."),
        (
            lambda: watched(charts(9), hazard=0),
            "No false alarm in 10,000 samples over all streams; no fault labelled.",
        ),
        (
            by_hand,
            "About one false alarm in 4.25 samples; catches 1 of 2 faults, typically in 1 sample; "
            "that could be luck.",
        ),
    ],
)
def test_plain_words_claim_no_more_than_is_known(make, words):
    standings = Standings(make().snapshot())
    assert gist(standings, standings.focus) == words


def test_no_output_shows_an_arl_under_its_own_floor_unexplained():
    monitor = km.Monitor({"pager": km.External()})
    for stream in range(300):
        monitor.record(stream, {"pager": [5] if stream < 30 else []}, watched=(0, 20))
    monitor.record("longest", {"pager": [21]}, watched=(0, 22))
    snapshot = monitor.snapshot()
    results = results_of(snapshot)
    assert not snapshot["pager"].arl.lower_bound
    assert snapshot["pager"].arl.mean < 22 < snapshot["pager"].arl_floor
    assert float(brief_tables(results)[0].columns[0].cells[0]) > snapshot["pager"].arl_floor
    assert "go by the range" in report(results)


def test_settings_that_are_all_blind_get_no_headline():
    headline = verdict(results_of(watched(charts(8, 9)).snapshot())).headline
    assert headline.startswith("No setting is shown to beat chance")


def test_crowding_and_load_reach_every_output():
    monitor = paged_early()
    snapshot = monitor.snapshot()
    standings = Standings(snapshot)
    results = Results(standings, review=review(standings, snapshot))
    for text in printed(snapshot, review=results.review), report(results):
        for part in "set lead to 41 s", "Chattering: 36.", "Busiest streams of pager":
            assert part in " ".join(text.split())
    document = json.loads(json.dumps(to_json(results), allow_nan=False))
    hints = document["hints"]["pager"]
    assert [(hint["setting"], hint["length"]) for hint in hints] == [("lead", 41)]
    assert document["loads"]["pager"]["chattering"] == 36
    assert "streams" not in document["loads"]["pager"]
    named = to_json(Results(standings, review=review(standings, snapshot, worst=True)))
    assert named["loads"]["pager"]["streams"][0]["chattering"] == 3
    metrics = series(monitor)
    assert metrics["kmstream_suggested_seconds", "pager", "lead"] == 41
    assert metrics["kmstream_chattering_alarms", "pager"] == 36
    assert metrics["kmstream_peak_alarms", "pager"] == 3


@pytest.mark.slow
def test_a_slow_review_holds_up_nobody_and_is_not_repeated_at_once():
    monitor, release, calls = paged_early(), threading.Event(), []

    class Slow:
        settings = monitor.settings

        def snapshot(self):
            if threading.current_thread().name == "kmstream-review":
                calls.append(release.wait(60))
            return monitor.snapshot()

    live = LiveResults(Slow(), Questions())
    assert not any(live.now().review)
    assert not any(live.now().review)
    release.set()
    wait_for(lambda: live.now().review.loads)
    assert calls == [True]


def test_a_notebook_gets_the_conclusion_and_the_brief_tables():
    snapshot = watched(charts(*np.linspace(2, 4.9, 30).round(1))).snapshot()
    html = notebook_html(results_of(snapshot, Questions(min_arl=100)))
    recommendation = km.recommend(snapshot, 100)
    assert f"Recommended: {recommendation.name}" in html
    assert {name for name in snapshot if name in html} == set(recommendation.shortlist)
    assert "5 of 30 settings" in html
    assert "<script" not in html


def test_names_stay_text_in_a_notebook():
    snapshot = by_hand(MARKUP, stream=MARKUP, kind=MARKUP, group=MARKUP).snapshot()
    html = notebook_html(results_of(snapshot, Questions(min_arl=0.1), worst=True))
    assert escape(MARKUP) in html
    assert not any(tag in html for tag in ("<img", "<b>", "</script"))
