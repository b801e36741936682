import signal
import sys
import threading
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from river import drift

import kmstream as km
from kmstream.capacity import MAX_GROUPS, MAX_KINDS
from kmstream.monitor import HistoryError, tracker_of
from kmstream.runs.log import Log
from kmstream.runs.tally import Tally
from tests.oracle import LOUD, QUIET, Case, Loud, counted, expected, monitor_of


class Recorder:
    seen = None
    drift_detected = False

    def update(self, x):
        Recorder.seen.append(x.tolist() if isinstance(x, np.ndarray) else x)


class Fragile(Loud):
    def update(self, x):
        if x < 0:
            raise ArithmeticError("negative")
        super().update(x)


def test_alarms_after_the_last_change_are_kept():
    case = Case(1000, alarms=[105, 900], changes=[100])
    scores = monitor_of([case], changes="shift", max_delay=100).snapshot()["d"]
    assert (scores.false_alarms, scores.detections) == (1, 1)


def test_a_miss_raises_the_add():
    scores = monitor_of([Case(1200, alarms=[105], changes=[100, 1100])]).snapshot()["d"]
    assert (scores.add.mean, scores.add.tail, scores.lb_add) == (52, 0.5, 5)


def test_with_no_false_alarm_the_arl_is_a_lower_limit():
    scores = monitor_of([Case(500), Case(800)]).snapshot()["d"]
    assert (scores.arl.mean, scores.arl.tail, scores.mtbfa.mean) == (800, 1, None)
    assert 0 < scores.arl.ci[0] < 800
    assert "≥ 800" in str(scores)


def test_open_runs_remove_the_bias_of_finished_ones():
    alarms = np.random.default_rng(0).random((2000, 3000)) < 1 / 500
    monitor = km.Monitor({"d": km.External()})
    for stream, row in enumerate(alarms):
        monitor.record(stream, {"d": np.flatnonzero(row)}, watched=(0, 3000))
    scores = monitor.snapshot()["d"]
    assert scores.arl.mean == pytest.approx(500, rel=0.03)
    assert scores.naive_arl < 430


def test_a_change_that_passed_undetected_counts_against_a_deadline():
    short = [Case(20, changes=[0], recoveries=[3])] * 6
    scores = monitor_of([*short, *[Case(20, [8], [0])] * 2, *[Case(20, [15], [0])] * 2]).snapshot()
    assert [scores["d"].detected_within(n) for n in (7, 8, 99)] == pytest.approx([0, 0.2, 0.4])
    assert monitor_of([Case(5, changes=[0])]).snapshot()["d"].detected_within(10) is None


def test_each_kind_of_change_has_its_add():
    monitor = monitor_of([Case(30, alarms=[7, 24])])
    monitor.mark_change(0, at=5, kind="wear")
    monitor.mark_change(0, at=20, kind="wear")
    monitor.mark_change(0, at=5, kind="leak")
    scores = monitor.snapshot()["d"]
    assert {kind: add.mean for kind, add in scores.kinds.items()} == {"leak": 2, "wear": 4}
    assert scores.add.mean == 3
    assert monitor.timeline(0).labels == [(5, "change", "leak"), (20, "change", "wear")]


def test_groups_and_kinds_are_bounded():
    monitor = km.Monitor({"d": Loud()})
    for number in range(MAX_GROUPS):
        monitor.assign(number, f"site {number}")
        monitor.mark_change(number, kind=f"kind {number % MAX_KINDS}")
        monitor.update(number, LOUD)
    with pytest.raises(ValueError, match="at most 127 groups"):
        monitor.assign("new", "one more")
    with pytest.raises(ValueError, match="at most 31 kinds"):
        monitor.mark_change("new", kind="one more")
    assert "new" not in monitor
    assert list(monitor.snapshot().groups["site 123"]["d"].kinds) == ["kind 30"]


def test_a_name_used_again_is_a_new_stream():
    monitor = km.Monitor({"d": drift.DummyDriftDetector(t_0=3)})
    assert [monitor.update("s", 0) for _ in range(4)] == [(), (), ("d",), ()]
    monitor.end("s")
    assert monitor.update_many("s", [0] * 4).at.tolist() == [2]
    snapshot = monitor.snapshot()
    assert counted(snapshot["d"])[0] == {(3, True): 2, (1, False): 2}
    assert (snapshot.streams, snapshot.ended) == (1, 1)


def test_the_default_history_covers_ten_thousand_alarms():
    monitor = km.Monitor({"d": Loud()})
    monitor.update_many("s", np.full(40_000, LOUD))
    before = monitor.snapshot()
    with pytest.raises(HistoryError, match="history=10000"):
        monitor.mark_change("s", at=29_999)
    with pytest.raises(HistoryError):
        monitor.mark_many(["new", "s", "s"], [0, 35_000, 5])
    with pytest.raises(HistoryError):
        monitor.assign("s", "late")
    assert (monitor.snapshot(), monitor.streams()) == (before, ["s"])
    monitor.mark_change("s", at=30_000)
    assert monitor.snapshot()["d"].false_alarms == 30_000


def test_streams_that_ended_long_ago_stay_counted_and_refuse_labels():
    cases = [Case(3 + n % 7, alarms=[n % 3], changes=[2] * (n % 2)) for n in range(600)]
    monitor = km.Monitor({"d": Loud()}, history=100, window=10**6)
    for stream, case in enumerate(cases):
        monitor.update_many(stream, case.samples())
        monitor.end(stream)
        if stream >= 99 and cases[stream - 99].changes:
            monitor.mark_change(stream - 99, at=2)
    monitor.mark_many(np.arange(501, 600, 2), [2] * 50)
    with pytest.raises(HistoryError, match="history=100"):
        monitor.mark_change(499, at=1)
    scores = monitor.snapshot()["d"]
    assert counted(scores) == counted(monitor.snapshot(recent=True)["d"]) == expected(cases)
    assert scores.lb_arl == 2


@pytest.mark.slow
def test_memory_is_flat_with_streams_coming_and_going():
    rng = np.random.default_rng(0)
    monitor = km.Monitor({"d": Loud()}, history=20, window=500)

    def churn(first):
        for stream in range(first, first + 900):
            monitor.update_many("endless", np.where(rng.random(30) < 0.3, np.nan, LOUD))
            monitor.mark_change("endless", at=tracker_of(monitor).position("endless") - 3)
            monitor.update(stream, LOUD)
            monitor.end(stream)
        return tracemalloc.get_traced_memory()[0]

    churn(0)
    tracemalloc.start()
    try:
        sizes = [churn(900 * turn) for turn in range(1, 5)]
    finally:
        tracemalloc.stop()
    assert sizes[-1] < sizes[0] + 60_000


def test_a_detector_that_raises_is_not_credited_and_does_not_stop_the_others():
    monitor = km.Monitor({"fragile": Fragile(), "sound": Loud()})
    monitor.update_many("s", [QUIET, QUIET, -2, -2, -2])
    assert monitor.snapshot()["fragile"].arl.horizon == 2
    assert [monitor.update("s", x) for x in (-1, LOUD, QUIET)] == [
        ("sound",),
        ("fragile", "sound"),
        (),
    ]
    snapshot = monitor.snapshot()
    assert counted(snapshot["fragile"])[0] == {(2, False): 1, (1, True): 1, (1, False): 1}
    assert counted(snapshot["sound"])[0] == {(6, True): 1, (1, True): 1, (1, False): 1}
    assert (snapshot["fragile"].failures, snapshot["sound"].failures) == (4, 0)
    assert "negative" in str(snapshot["fragile"])
    monitor.mark_change("s", at=3)  # while it was blind: neither detected nor missed
    assert counted(monitor.snapshot()["fragile"]) == ({(2, False): 1}, {})


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        (
            [1, 2.5, None, np.nan, -np.inf, np.float32(3), Decimal(4), pd.NA, True],
            [1, 2.5, 3, 4, 1],
        ),
        ([[1, 2], None, (None, None), np.array([4, 5]), [np.inf, np.nan]], [[1, 2], [4, 5]]),
        ([{"a": 1, "b": "on"}, {"a": None}, None, {"a": np.nan}], [{"a": 1, "b": "on"}]),
        (np.ma.array([1, 2], mask=[True, False]), [2]),
        (pd.Series([1, None], dtype="Int64"), [1]),
    ],
)
@pytest.mark.parametrize("bulk", [False, True])
def test_missing_samples_never_reach_a_detector(given, taken, bulk):
    monitor, Recorder.seen = km.Monitor({"d": Recorder}), []
    if bulk:
        monitor.update_many("s", given)
    for x in [] if bulk else given:
        monitor.update("s", x)
    assert Recorder.seen == taken
    assert monitor.snapshot().missing == len(given) - len(taken)


def test_detectors_in_a_list_are_named_by_their_classes():
    monitor = km.Monitor([Loud(0), Loud(1), km.External(), {"mine": Loud(2)}])
    first, second, *others = monitor.detectors
    assert (first, others) == ("Loud", ["External", "mine"])
    assert monitor.update("s", 2) == (second,)


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pa.table])
def test_a_table_gives_what_its_rows_would_as_dicts(table):
    columns = {"flow": [5, None, None, 0, 5], "on": [True, None, False, True, None]}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    detectors = {"flow": km.Threshold(lambda x: x["flow"], threshold=3)}
    from_rows, from_table = km.Monitor(detectors), km.Monitor(detectors)
    from_rows.update_many("s", rows)
    assert from_table.update_many("s", table(columns)).index.tolist() == [0, 4]
    assert from_table.snapshot() == from_rows.snapshot()
    assert from_table.snapshot().missing == 1


def test_a_data_frames_rows_can_still_be_read_as_vectors():
    monitor = km.Monitor({"second": km.Threshold(lambda x: x[1] - x.mean(), threshold=1)})
    frame = pd.DataFrame({"z": [0, 9, 0], "a": [0, 0, 9]})
    assert monitor.update_many("s", frame).index.tolist() == [2]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"a": 1.0}, "column under each key"),
        ({"a": [1], "b": [1, 2]}, "same length"),
        ({}, "one or more columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
    ],
)
def test_a_bad_table_is_refused(table, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        km.Monitor({"d": Loud()}).update_many("s", table)


@pytest.mark.parametrize(
    "column",
    [
        list,
        np.array,
        pd.Series,
        pd.Categorical,
        pa.array,
        lambda names: np.array(names, object),
        lambda names: pd.Series(names, dtype="category"),
        lambda names: pd.Series(names).convert_dtypes(),
        lambda names: pa.chunked_array([names[:7], names[7:]]),
        lambda names: pa.array(
            ["unused" if isinstance(names[0], str) else 1, *names]
        ).dictionary_encode()[1:],
    ],
)
@pytest.mark.parametrize("name", [lambda n: f"pump-{n}", lambda n: int(n - 9) * 2**40])
def test_any_column_of_names_gives_the_same_streams(column, name):
    rng = np.random.default_rng(0)
    names, values = [name(n) for n in rng.integers(0, 3000, 6000)], rng.integers(0, 2, 6000)
    one_by_one, bulk = km.Monitor({"d": Loud()}), km.Monitor({"d": Loud()})
    for stream, x in zip(names, values, strict=True):
        one_by_one.update(stream, x)
    bulk.update_many(column(names), values)
    assert (bulk.snapshot(), bulk.streams()) == (one_by_one.snapshot(), one_by_one.streams())


@pytest.mark.parametrize(
    ("streams", "values", "message"),
    [
        (["a", "b"], [1.0], "2 stream names for 1 samples"),
        (["a", None], [1.0, 2.0], "named by text"),
        (np.array([0.5, 1.5]), [1.0, 2.0], "named by text"),
        (pd.Categorical(["a", None]), [1.0, 2.0], "sample 1 has no stream name"),
        (["a", "b"], [1.0, "2.0"], "a sample is a number"),
        ("a", 1.0, "one sample for each row"),
    ],
)
def test_a_bad_batch_changes_nothing(streams, values, message):
    monitor = km.Monitor({"d": Loud()})
    for call in monitor.check_many, monitor.update_many:
        with pytest.raises((TypeError, ValueError), match=message):
            call(streams, values)
    assert (monitor.streams(), monitor.snapshot().samples) == ([], 0)


def test_indices_say_what_is_missing_and_what_came_twice():
    monitor = km.Monitor({"d": Loud()})
    monitor.update("s", QUIET)
    alarms = monitor.update_many("s", [LOUD, QUIET, LOUD, LOUD], indices=[0, 1, 10**12, 10**12])
    monitor.mark_change("s", at=10**12 + 1)
    snapshot = monitor.snapshot()
    assert (alarms.index.tolist(), alarms.at.tolist()) == ([2], [10**12])
    assert counted(snapshot["d"]) == ({(3, True): 1}, {})
    assert (snapshot.samples, snapshot.missing, snapshot.dropped) == (10**12 + 1, 10**12 - 2, 2)


@pytest.mark.parametrize("rules", [{}, {"clock": "time", "max_gap": 5}])
def test_labels_that_come_on_time_are_forgotten_too(rules):
    monitor = km.Monitor({"d": Loud()}, history=10, **rules)
    for index in range(300):
        monitor.mark_change("s")
        monitor.update("s", QUIET, index if rules else None)
    assert len(monitor.timeline("s").labels) < 25
    assert monitor.snapshot()["d"].misses == 299


@pytest.mark.parametrize("more", [{"changes": ["change"]}, {"kinds": ["leak", "wear"]}])
def test_bad_labels_change_nothing(more):
    monitor = km.Monitor({"d": Loud()})
    with pytest.raises((TypeError, ValueError), match="must be"):
        monitor.mark_many(["s"], [3], **more)
    assert (monitor.streams(), tracker_of(monitor).kinds) == ([], ())


def test_text_is_one_name_to_end():
    monitor = km.Monitor({"d": Loud()})
    monitor.update_many(["1", "2", "12"], [QUIET] * 3)
    monitor.end_many("12")
    assert monitor.streams() == ["1", "2"]


def test_ctrl_c_in_mid_count_loses_no_runs(monkeypatch):
    cases, add = [Case(50, [3, 20, 40], [18], [25])], Tally.add
    monitor = monitor_of([Case(50, [3, 20, 40], [], [25])])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(
            Tally, "add", lambda *given: (signal.raise_signal(signal.SIGINT), add(*given))
        )
        for call in monitor.snapshot, lambda: monitor.mark_change(0, at=18):
            with pytest.raises(KeyboardInterrupt):
                call()
    signal.signal(signal.SIGINT, handler)
    assert counted(monitor.snapshot()["d"]) == expected(cases)


@pytest.mark.parametrize("rules", [{}, {"clock": "time", "max_gap": 5}])
def test_ctrl_c_while_samples_are_handed_over_loses_none(monkeypatch, rules):
    unbroken, monitor = (km.Monitor({"Loud": Loud()}, **rules) for _ in range(2))
    wrapped, put = km.Monitored(Loud(), **rules), Log.put_signals
    for index, x in enumerate([QUIET, LOUD, QUIET, QUIET, LOUD, QUIET]):
        time = index if rules else None
        unbroken.update("s", x, time), monitor.update("s", x, time), wrapped.update(x, time)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(
            Log, "put_signals", lambda *args: signal.raise_signal(signal.SIGINT) or put(*args)
        )
        for source in monitor, wrapped:
            with pytest.raises(KeyboardInterrupt):
                source.snapshot()
    signal.signal(signal.SIGINT, handler)
    assert monitor.snapshot() == wrapped.snapshot() == unbroken.snapshot()


@pytest.mark.parametrize("rules", [{}, {"clock": "time", "max_gap": 100}])
@pytest.mark.parametrize("alarms", [[3, 40, 41], [(3, 9), (40, 40), (5, 12)]])
def test_an_array_of_outside_alarms_equals_the_list(rules, alarms):
    monitors = [km.Monitor({"pager": km.External()}, **rules) for _ in range(2)]
    for monitor, given in zip(monitors, [alarms, np.array(alarms)], strict=True):
        monitor.record("s", {"pager": given}, watched=(0, 100))
    assert monitors[0].snapshot() == monitors[1].snapshot()
    assert monitors[1].snapshot()["pager"].false_alarms >= 2


def test_only_outside_detectors_take_recorded_alarms():
    monitor = km.Monitor({"own": Loud(), "plc": km.External()})
    monitor.update_many("s", [QUIET, None, QUIET, QUIET])
    for alarms, watched in [
        ({"own": [0]}, None),
        ({}, (4, 9)),
        ({"plc": [2, 1]}, None),
        ({"x": []}, None),
    ]:
        with pytest.raises(ValueError, match=r"External|outside|no detector"):
            monitor.record("s", alarms, watched)
    monitor.record("s", {"plc": [2]})
    assert counted(monitor.snapshot()["plc"])[0] == {(2, True): 1, (1, False): 1}
    assert monitor.timeline("s").alarms["plc"].tolist() == [2]


def test_threads_can_update_label_and_read_at_once():
    cases = [Case(400, set(range(n, 400, 7 + n)), [150], [220]) for n in range(40)]
    monitor, errors = km.Monitor({"d": Loud()}), []

    def write(streams):
        for stream in streams:
            for x in cases[stream].samples():
                monitor.update(stream, x)
            monitor.mark_many(stream, [220, 150], [False, True])
            monitor.end(stream)

    def read():
        while any(writer.is_alive() for writer in writers):
            scores = (snapshot := monitor.snapshot())["d"]
            clean = scores.clean.counts
            watched = clean.durations @ (clean.events + clean.net)
            if (snapshot.samples - watched) / 70 != scores.detections:
                errors.append(snapshot)

    writers = [threading.Thread(target=write, args=[range(n, 40, 4)]) for n in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in (threads := [*writers, threading.Thread(target=read)]):
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert not errors
    assert counted(monitor.snapshot()["d"]) == expected(cases)
