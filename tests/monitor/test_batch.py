"""Mixed batches, against a monitor that takes the same rows one by one."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmstream as km
from kmstream import Batch, Edit, RowError
from kmstream.monitor import HistoryError, LimitError, tracker_of
from kmstream.monitor.batch import sift

DETECTORS = {"high": km.Threshold(abs, threshold=3), "pager": km.External()}
CLOCKS = [{}, {"clock": "time", "max_gap": 4}]

names, places = st.sampled_from("abc"), st.integers(0, 12)
samples = st.tuples(names, st.sampled_from([0.0, 0.0, 5.0, None]), st.integers(0, 2))


def edit(verbs, at=None, name=(None,)):
    fields = st.sampled_from(verbs), names, st.none() if at is None else at, st.sampled_from(name)
    return st.tuples(*fields).map(lambda values: Edit(*values))


edits = st.one_of(
    edit(["change"], st.none() | places, [None, "leak"]),
    edit(["recovery", "withdraw"], places),
    edit(["group"], name="xy"),
    edit(["end"]),
    edit(["alarm"], places, ["pager"] * 5 + ["high"]),
)
messages = st.lists(st.lists(samples | samples | edits, min_size=1, max_size=8), max_size=6)


def stamped(story):
    """Each sample's third member, a step, becomes its time."""
    now = 0
    return [
        [row if isinstance(row, Edit) else (*row[:2], now := now + row[2]) for row in rows]
        for rows in story
    ]


def batch_of(rows, timed):
    sample_rows, edits = [], []
    for row in rows:
        if isinstance(row, Edit):
            edits.append(row._replace(after=len(sample_rows)))
        else:
            sample_rows.append(row)
    streams, values, times = ([row[column] for row in sample_rows] for column in range(3))
    return Batch(streams, values, times if timed else None, edits=edits)


def one_by_one(monitor, rows):
    """A copy of the monitor after these rows; or the monitor, and the first row that it refuses."""
    trial = pickle.loads(pickle.dumps(monitor))
    calls = {
        "change": lambda edit: trial.mark_change(edit.stream, edit.at, edit.name),
        "recovery": lambda edit: trial.mark_recovery(edit.stream, edit.at),
        "withdraw": lambda edit: trial.unmark(edit.stream, edit.at),
        "group": lambda edit: trial.assign(edit.stream, edit.name),
        "end": lambda edit: trial.end(edit.stream),
        "alarm": lambda edit: trial.record(edit.stream, {edit.name: [edit.at]}),
    }
    for number, row in enumerate(rows):
        try:
            if isinstance(row, Edit):
                calls[row.verb](row)
            else:
                trial.update(*row[: 2 + trial.settings.timed])
        except ValueError:
            return monitor, sum(isinstance(earlier, Edit) for earlier in rows[:number])
    return trial, None


def seen(monitor):
    labels = {name: monitor.timeline(name).labels for name in monitor.streams()}
    return monitor.snapshot(), labels, tracker_of(monitor).groups, tracker_of(monitor).kinds


@pytest.mark.parametrize("clock", CLOCKS)
@settings(max_examples=40)
@given(messages)
def test_a_batch_is_its_rows_one_by_one_or_nothing(clock, story):
    monitor, oracle = km.Monitor(DETECTORS, **clock), km.Monitor(DETECTORS, **clock)
    for rows in stamped(story):
        oracle, expected = one_by_one(oracle, rows)
        refused = None
        try:
            monitor.apply(batch_of(rows, bool(clock)))
        except RowError as error:
            refused = error.edit
        assert (refused, seen(monitor)) == (expected, seen(oracle))


@pytest.mark.parametrize("clock", CLOCKS)
@settings(max_examples=40)
@given(messages)
def test_sifting_passes_over_just_the_bad_messages(clock, story):
    monitor, oracle = km.Monitor(DETECTORS, **clock), km.Monitor(DETECTORS, **clock)
    story, expected = stamped(story), []
    for number, rows in enumerate(story):
        oracle, refused = one_by_one(oracle, rows)
        if refused is not None:
            expected.append(number)
    edit_stops = np.cumsum(
        [sum(isinstance(row, Edit) for row in rows) for rows in story], dtype=int
    )
    stops = np.cumsum([len(rows) for rows in story], dtype=int) - edit_stops, edit_stops
    batch = batch_of([row for rows in story for row in rows], bool(clock))
    passed_over = [
        number for number, _ in sift(batch, lambda part, *_: monitor.apply(part), *stops)
    ]
    assert (passed_over, seen(monitor)) == (expected, seen(oracle))


@pytest.mark.parametrize("every", [1, 2, 3, 50, 999])
def test_sifting_looks_at_each_row_only_a_few_times(every):
    monitor, sizes, count = km.Monitor(DETECTORS), [], 1000
    values = ["text" if (index + 1) % every == 0 else 0.0 for index in range(count)]

    def apply(part, *_):
        sizes.append(len(part.values))
        monitor.apply(part)

    stops = np.arange(1, count + 1), np.zeros(count, int)
    refused = [error.sample for _, error in sift(Batch("a", values), apply, *stops)]
    assert refused == list(range(every - 1, count, every))
    assert monitor.snapshot().samples == count - len(refused)
    assert sum(sizes) <= 6 * count


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (Batch(["a", 1.5], [0, 0], [1, 2]), "sample 1: a stream is named by text"),
        (Batch(pd.Series(["a", None]), [0, 0], [1, 2]), "sample 1: a stream is named by text"),
        (Batch("a", [0, 0, "x"], [1, 2, 3]), "sample 2: a sample is a number"),
        (Batch("a", [None, 0, [0, 1]], [1, 2, 3]), "sample 2: "),
        (Batch("a", [0, 0], np.array([1, 1e15])), "sample 1: the time .* is not in the years"),
        (Batch("a", [0], [1], edits=[Edit("chnage", "a")]), "edit 0: an edit is one of"),
        (Batch("a", [0], [1], edits=[Edit("end", None)]), "edit 0: a stream is named by text"),
        (Batch(edits=[*[Edit("change", "a", 1)] * 20, Edit("change", "a", "x")]), "edit 20: the"),
        (
            Batch("a", [None], [1], edits=[Edit("alarm", "a", name="pager", after=1, own=True)]),
            "edit 0: an alarm lies outside what was watched",
        ),
    ],
)
def test_the_bad_row_is_named(batch, message):
    monitor = km.Monitor(DETECTORS | {"chart": km.detectors.CUSUM()}, **CLOCKS[1])
    for call in tracker_of(monitor).check_batch, monitor.apply:
        with pytest.raises(RowError, match=message):
            call(batch)
    assert (monitor.streams(), monitor.snapshot().samples) == ([], 0)


@pytest.mark.parametrize(
    "edits",
    [
        [Edit("end", "a", after=3)],
        [Edit("end", "a", after=2), Edit("end", "b", after=1)],
        [Edit("change", "a", after=2, own=True)],
        [Edit("change", "a", own=True)],
    ],
)
def test_edits_that_do_not_fit_the_samples_are_refused(edits):
    monitor = km.Monitor(DETECTORS)
    with pytest.raises(ValueError, match=r"`after`|`own`"):
        monitor.apply(Batch(["a", "b"], [0, 0], edits=edits))
    assert not monitor.streams()


def test_history_reaches_as_far_throughout_a_batch_as_at_its_start():
    monitor, ample = km.Monitor(DETECTORS, history=2), km.Monitor(DETECTORS)
    ends = [Edit("end", name, after=24) for name in "abcde"]
    late = [Edit("change", "a", 1, after=24), Edit("change", "b", 0, after=24)]
    for target in monitor, ample:
        target.apply(Batch([*"a" * 20, *"bcde"], [5.0] * 24, edits=ends + late))
    assert monitor.snapshot() == ample.snapshot()
    assert (monitor.snapshot()["high"].false_alarms, monitor.snapshot()["high"].detections) == (
        4,
        2,
    )
    with pytest.raises(RowError) as caught:
        monitor.apply(Batch(edits=[Edit("change", "a", 2)]))
    assert isinstance(caught.value.cause, HistoryError)


def test_mixed_batches_leave_the_history_bounded():
    monitor = km.Monitor(DETECTORS, history=5)
    for _ in range(3):
        monitor.apply(Batch("a", [5.0] * 2000, edits=[Edit("recovery", "a")]))
    assert sum(map(len, monitor.checkpoint().values())) < 8 * 2000


def test_alarms_and_own_edits_are_placed_in_the_whole_batch():
    edits = [Edit("change", "a", after=3, own=True), Edit("end", "a", after=3)]
    applied = km.Monitor(DETECTORS).apply(Batch([*"abaab"], [0, 5, 5, 5, 5], edits=edits))
    assert sorted(applied.alarms.tolist()) == [(1, 0, 0), (2, 0, 1), (3, 0, 0), (4, 0, 1)]
    assert applied.places == {0: 1}


def test_a_dropped_sample_takes_its_own_label_with_it():
    monitor = km.Monitor(DETECTORS, **CLOCKS[1])
    own = Edit("change", "a", after=4, own=True)
    applied = monitor.apply(Batch("a", [0, 5, 5, 0], [10, 11, 12, 9], edits=[own]))
    assert applied.dropped.tolist() == [3]
    assert (monitor.timeline("a").labels, monitor.snapshot()["high"].false_alarms) == ([], 2)


def test_only_what_opens_a_stream_counts_against_the_limit():
    monitor = km.Monitor(DETECTORS)
    monitor.apply(Batch([*"ab"], [0, 0], edits=[Edit("end", "b", after=2)]))
    free = [Edit("change", "b", 0), Edit("withdraw", "c", 0), Edit("end", "d")]
    monitor.apply(Batch("a", [0], edits=free), max_streams=1)
    for batch, row in [
        (Batch(np.array([*"aac"]), [0, 0, 0]), "sample 2"),
        (Batch(edits=[Edit("end", "a"), Edit("group", "c", name="x")]), "edit 1"),
    ]:
        with pytest.raises(RowError, match=f"{row}: at most 1 streams") as caught:
            monitor.apply(batch, max_streams=1)
        assert isinstance(caught.value.cause, LimitError)
    assert monitor.streams() == ["a"]


class Echo:
    drift_detected = False
    heard: list

    def update(self, x):
        Echo.heard.append((type(x), x))


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 2**60 + 1],
        [0, 1, 0],
        [True, False],
        [0, 0.5, True, None, float("nan")],
        [0, 0.5, 1.0],
        (np.int32(1), np.float32(2)),
        np.array([0, 1], np.uint8),
        np.array([True, False]),
        np.ma.masked_array([1, 2], [False, True]),
        pd.Series([0, 1]),
        pl.Series([0, 1]),
    ],
    ids=repr,
)
def test_a_detector_gets_the_same_values_in_bulk_as_one_by_one(values):
    monitor = km.Monitor({"echo": Echo(), "chart": km.detectors.CUSUM()})
    Echo.heard = singly = []
    for x in values:
        monitor.update("a", x)
    Echo.heard = []
    monitor.update_many("b", values)
    assert Echo.heard == singly != []


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["unused", "b", "a"])])
def test_a_polars_column_names_the_streams(kind):
    monitor = km.Monitor(DETECTORS)
    monitor.update_many(pl.Series([*"aba"], dtype=kind), [0, 0, 0])
    with pytest.raises(ValueError, match="sample 1 has no stream name"):
        monitor.update_many(pl.Series(["a", None], dtype=kind), [0, 0])
    assert {name: tracker_of(monitor).position(name) for name in monitor.streams()} == {
        "a": 2,
        "b": 1,
    }


def test_a_column_may_mix_text_and_numbers():
    monitor = km.Monitor(DETECTORS)
    monitor.update_many(pd.Series([*"a" * 200, 7]), [0] * 201)
    assert monitor.streams() == ["a", 7]


def test_alarms_make_a_data_frame():
    alarms = km.Monitor(DETECTORS).update_many([*"abab"], [0, 0, 5, 5])
    expected = {"index": [2, 3], "detector": [0, 0], "at": [1, 1]}
    assert pd.DataFrame(alarms).to_dict("list") == expected
    assert pl.DataFrame(alarms).to_dict(as_series=False) == expected


def test_a_large_fleet_is_counted_alike_in_turns():
    names, values = np.arange(50_000), np.random.default_rng(0).normal(size=(4, 50_000))
    whole, in_turns = (km.Monitor({"chart": km.detectors.CUSUM(0, 1, threshold=1)}) for _ in "ab")
    tracker_of(in_turns).promise_one_writer(lambda: None)
    for row in values:
        for monitor in whole, in_turns:
            monitor.apply(Batch(names, row))
        assert in_turns.snapshot() == whole.snapshot()
