import dataclasses
import json
from html import escape

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmstream as km
from kmstream.monitor import table
from tests.oracle import LOUD, QUIET, Case, Loud, monitor_of

CASES = [Case(20, [2, 7, 15], [5], [10]), Case(9, [4])]


def test_a_snapshot_does_not_change_afterwards():
    monitor = monitor_of(CASES)
    snapshot = monitor.snapshot()
    monitor.update_many(1, [LOUD] * 5)
    monitor.unmark(0, at=5)
    monitor.snapshot()
    snapshot["d"].clean.add(3)
    assert snapshot == monitor_of(CASES).snapshot()
    with pytest.raises(dataclasses.FrozenInstanceError):
        snapshot["d"].arl = None


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (km.Monitor({"d": Loud()}, settle=3), "settle is 0 and 3"),
        (km.Monitor({"d": Loud(), "e": Loud()}), "only one has 'e'"),
        (km.Monitor({"d": Loud(bit=1)}), "'d' is .*bit=1"),
    ],
)
def test_snapshots_that_mean_different_things_do_not_add(other, message):
    with pytest.raises(ValueError, match=message):
        monitor_of(CASES).snapshot() + other.snapshot()


def test_recent_needs_a_window():
    with pytest.raises(ValueError, match="window="):
        monitor_of(CASES).snapshot(recent=True)


def test_rows_make_a_data_frame():
    monitor = monitor_of(CASES)
    monitor.assign(1, "north")
    frame = pd.DataFrame(monitor.snapshot().rows())
    assert frame[["detector", "false_alarms", "mtbfa"]].to_numpy().tolist() == [
        ["d", 3, 8],
        ["d", 1, 9],
    ]
    assert frame["group"][1] == "north"


def test_names_stay_text_in_a_notebook():
    monitor = km.Monitor({"<script>": Loud()})
    monitor.mark_change("s", kind="<b>")
    monitor.update("s", LOUD)
    page = monitor.snapshot()._repr_html_() + monitor.snapshot()["<script>"]._repr_html_()
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;" in page
    assert "MTBFA" in page


def test_a_notebook_says_what_was_watched_and_explains_only_the_marks_that_it_shows():
    monitor = km.Monitor({"d": Loud()})
    monitor.update_many("s", [LOUD, None, QUIET, QUIET, QUIET])  # The open run is the longest.
    snapshot = monitor.snapshot()
    assert "1 missing" in snapshot._repr_html_()
    for page in snapshot._repr_html_(), snapshot["d"]._repr_html_():
        assert [mark for mark, note in table.MARK_NOTES.items() if escape(note) in page] == ["≥"]


@pytest.mark.parametrize(
    ("cases", "marks"), [(CASES, set()), ([Case(9)], {"≥", ">"}), ([Case(30, [9], [20])], {"≥"})]
)
def test_a_column_knows_the_marks_that_stand_in_its_cells(cases, marks):
    snapshot = monitor_of(cases).snapshot()
    columns = table.columns(table.SCORES, snapshot.values(), snapshot.unit, {})
    assert {mark for column in columns for mark in column.marks} == marks
    for column in columns:
        assert column.marks == {cell[0] for cell in column.cells} & table.MARK_NOTES.keys()


def test_each_detectors_rung_is_its_place_on_the_snapshots_ladders():
    detectors = km.sweep(km.detectors.CUSUM(), threshold=[5, 3, 4]) | {"loud": Loud()}
    snapshot = km.Monitor(detectors).snapshot()
    assert [list(ladder.rungs.values()) for ladder in snapshot.ladders] == [[3, 4, 5], [None]]
    for name, scores in snapshot.items():
        assert list(snapshot.ladders[scores.rung.ladder].rungs)[scores.rung.place] == name
        assert scores.rung.ladders == 2


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


JUNK = st.sampled_from([None, -1, 0, 2**70, 1e300, 0.5, "x", [], {}, [[]], True])


@given(st.data(), JUNK, st.booleans())
def test_a_damaged_snapshot_is_refused_or_readable(data, junk, recent):
    stored = json.loads(monitor_of(CASES, window=20).snapshot(recent).dumps())
    *parents, last = data.draw(st.sampled_from(list(paths(stored))[1:]))
    holder = stored
    for key in parents:
        holder = holder[key]
    holder[last] = junk
    try:
        shown = str(km.Snapshot.loads(json.dumps(stored)))
    except ValueError as error:
        shown = str(error)
    assert shown.startswith(("detector", "not a readable kmstream snapshot"))


def test_its_text_says_what_an_incident_with_no_end_hides():
    monitor = km.Monitor({"d": km.Threshold(abs, 1)})
    monitor.update_many("s", [0, 2, 0, 2, 0, 2, 0])
    assert "no end" not in str(monitor.snapshot())
    monitor.mark_change("s", 2)
    assert str(monitor.snapshot()).endswith("\n5 samples in incidents with no end")
