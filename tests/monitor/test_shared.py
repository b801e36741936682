"""Shared incidents in cases worked by hand, and the edits that are refused."""

import pickle

import pytest

import kmstream as km
from kmstream.monitor import Batch, Edit, HistoryError, LimitError, RowError, shared, tracker_of
from kmstream.runs.trace import DETECTING, FALSE, IGNORED
from tests.oracle import Loud


def new_monitor(**rules):
    return km.Monitor({"d": Loud()}, clock="time", max_gap=2, **rules)


def live(monitor, stream, times, alarms=()):
    monitor.update_many(stream, [float(time in alarms) for time in times], list(times))


def outcome(scores):
    return scores.detections, scores.misses, scores.false_alarms


def test_a_pod_that_is_born_in_the_incident_detects_it_with_the_delay_from_its_start():
    monitor = new_monitor(skip=2)
    id_ = monitor.mark_incident(["api-*"], 10, 30, "leak")
    live(monitor, "api-1", range(50), alarms=[20, 40])
    live(monitor, "api-2", range(14, 50), alarms=[15, 17, 25])  # the first is in its skip
    live(monitor, "api-3", range(31, 50), alarms=[34])
    live(monitor, "db", range(50), alarms=[11])

    scores = monitor.snapshot()["d"]
    assert outcome(scores) == (1, 0, 3)
    assert (scores.of_kind("leak").add.mean, scores.pieces) == (7, 1)
    trace = scores.trace()
    assert [trace.names[row] for row in trace.changes.stream] == ["api-2"]
    assert [trace.names[row] for row in trace.members.stream] == ["api-1", "api-2"]
    assert trace.members.age == pytest.approx([10, 0], abs=1e-6)
    assert trace.alarms.effect.tolist() == [
        IGNORED,
        FALSE,
        IGNORED,
        DETECTING,
        IGNORED,
        FALSE,
        FALSE,
    ]
    incident = km.Incident(("api-*",), 10, 30, "leak", id_)
    assert monitor.incidents() == monitor.incidents("api-2") == [incident]
    assert monitor.incidents("api-3") == monitor.incidents("db") == []
    assert monitor.timeline("api-1").labels == [(10, "change", "leak"), (30, "recovery", None)]


def test_time_in_which_no_member_was_watched_is_no_delay():
    monitor = new_monitor()
    live(monitor, "a", [*range(13), *range(20, 40)], alarms=[22])
    live(monitor, "b", range(11, 16))
    monitor.mark_incident(["a", "b"], 10, 30)
    assert monitor.snapshot()["d"].add.mean == 7  # 10 to 15, and 20 to 22


def test_max_delay_runs_from_the_start_for_a_late_pod_too():
    monitor = new_monitor(max_delay=5)
    monitor.mark_incident(["*"], 10, 30)
    live(monitor, "a", range(13))
    live(monitor, "b", range(12, 20), alarms=[16])
    assert outcome(monitor.snapshot()["d"]) == (0, 1, 0)


@pytest.mark.parametrize("ends", [False, True])
def test_a_pod_that_dies_neither_misses_the_incident_nor_keeps_it_open(ends):
    monitor = new_monitor()
    monitor.mark_incident(["*"], 10, 30)
    live(monitor, "dies", range(15))
    monitor.end_many(["dies"] * ends)
    live(monitor, "lives", range(20))
    assert outcome(monitor.snapshot()["d"]) == (0, 0, 0)
    live(monitor, "lives", range(20, 35))
    assert outcome(monitor.snapshot()["d"]) == (0, 1, 0)


def test_a_pod_that_fell_silent_earlier_neither_waits_for_the_incident_nor_lists_it():
    monitor = new_monitor()
    live(monitor, "silent", range(5))
    live(monitor, "lives", range(30))
    monitor.mark_incident(["*"], 10, 20)
    monitor.mark_incident("silent", 40, 50, id="own")
    assert monitor.snapshot().waiting_labels == 2
    assert [incident.id for incident in monitor.incidents("silent")] == ["own"]
    monitor.mark_incidents([(["*"], 60, 70), (["nobody"], 10, 20)])
    assert tracker_of(monitor).streams.ledger.shared_incidents.waiting == 2


def test_a_shift_with_no_end_is_not_a_change_of_every_stream_to_come():
    monitor = new_monitor(changes="shift", max_delay=10)
    monitor.mark_incident(["*"], 10)
    live(monitor, "old", range(40))
    live(monitor, "soon", range(15, 40), alarms=[17])
    live(monitor, "later", range(25, 40), alarms=[27])
    assert outcome(monitor.snapshot()["d"]) == (1, 0, 1)


def test_a_group_has_only_the_incidents_that_lie_wholly_in_it():
    monitor = new_monitor()
    for stream, group in {"a1": "a", "a2": "a", "b1": "b"}.items():
        monitor.assign(stream, group)
        live(monitor, stream, range(50), alarms=[12, 32])
    monitor.mark_incidents([(["a*"], 10, 20), (["*1"], 30, 40)])

    def detections():
        snapshot = monitor.snapshot()
        return [part["d"].detections for part in (snapshot, *snapshot.groups.values())]

    assert detections() == [2, 1, 0]
    monitor.assign("a1", "b")
    assert detections() == [2, 0, 1]


def test_an_idle_stream_joins_when_it_comes_back():
    monitor = new_monitor()
    live(monitor, "a", range(5))
    monitor.apply(Batch(edits=[Edit("idle", "a")]))
    monitor.mark_incident(["*"], 10, 20)
    live(monitor, "a", range(12, 30), alarms=[15])
    assert outcome(monitor.snapshot()["d"]) == (1, 0, 0)


def test_a_detector_that_joins_in_an_incident_is_not_compared_on_it():
    monitor = new_monitor()
    monitor.mark_incidents([(["*"], 10, 20), (["*"], 30, 40)])
    live(monitor, "a", range(15), alarms=[12])
    monitor = km.Monitor.restore(monitor.checkpoint(), {"new": Loud(1), "d": Loud()})
    live(monitor, "a", range(15, 50), alarms=[33])
    live(monitor, "b", range(16, 50))
    snapshot = pickle.loads(pickle.dumps(monitor)).snapshot()
    assert (outcome(snapshot["d"]), outcome(snapshot.shared["d"])) == ((2, 0, 0), (1, 0, 0))
    assert outcome(snapshot.shared["new"]) == (0, 1, 0)


def test_the_window_has_the_delay_that_ended_in_it():
    monitor = new_monitor(window=24)
    monitor.mark_incidents([(["*"], 10, 20), (["*"], 30, 60)])
    live(monitor, "a", range(45), alarms=[12])
    live(monitor, "b", range(42, 66), alarms=[50])
    recent = monitor.snapshot(recent=True)["d"]
    assert (outcome(recent), recent.add.mean) == ((1, 0, 0), 20)


def test_a_label_twice_under_two_ids_is_one_change_as_on_one_stream():
    monitor = new_monitor()
    live(monitor, "a", range(30), alarms=[12])
    monitor.mark_incidents([(["a", "b"], 10, 20, None, "x"), (["b", "a"], 10, 15, None, "y")])
    monitor.mark_incident("a", 10, 18)
    assert outcome(monitor.snapshot()["d"]) == (1, 0, 0)


def test_a_batch_gives_the_ids_in_order_and_a_refused_one_changes_nothing():
    monitor = new_monitor()
    edits = [
        Edit("incident", "a", 1, until=2, id="first"),
        Edit("incident", ("*",), 5, "leak", 9, id="second", after=1),
        Edit("incident", "b", 20, id="third", after=2),
    ]
    samples = ["a", "b"], [0.0, 1.0], [6, 6]
    for bad in (
        Edit("withdraw_incident", ("*",), id="none"),
        Edit("withdraw_incident", "a", id="none"),
    ):
        with pytest.raises(RowError) as refusal:
            monitor.apply(Batch(*samples, edits=[*edits, bad._replace(after=2)]))
        assert refusal.value.edit == 3
        assert (monitor.incidents(), monitor.streams(), tracker_of(monitor).kinds) == ([], [], ())
    assert monitor.apply(Batch(*samples, edits=edits)).incidents == ["first", "second", "third"]
    assert outcome(monitor.snapshot()["d"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Edit("incident", (), 10), "at least one"),
        (Edit("incident", ("a", None), 10), "named by text"),
        (Edit("incident", ("*",), 10, until=10), "must follow"),
        (Edit("incident", ("*",), 10**9), "half a year"),
        (Edit("incident", ("*",), 10, which="latest"), "which"),
        (Edit("change", ("a", "b"), 10), "only an incident"),
        (Edit("incident", "a", 11, id="x"), "is shared"),
        (Edit("withdraw_incident", "a", id="x"), "is shared"),
    ],
)
def test_a_bad_edit_is_refused_alone_and_in_a_batch(edit, cause):
    monitor = new_monitor()
    live(monitor, "a", range(30), alarms=[12])
    monitor.mark_incident(["*"], 10, 20, id="x")
    before = monitor.snapshot(), monitor.incidents()
    with pytest.raises((ValueError, TypeError), match=cause):
        tracker_of(monitor).edit(edit)
    with pytest.raises(RowError, match=cause):
        monitor.apply(Batch(edits=[edit]))
    assert (monitor.snapshot(), monitor.incidents()) == before


def test_only_what_every_member_remembers_can_be_changed():
    monitor = new_monitor(history=2)
    monitor.mark_incident(["pod-*"], 10, None, id="x")
    live(monitor, "pod-1", range(15), alarms=[12])
    for name in "pod-1", "other", "another":
        monitor.update(name, 0, 15)
        monitor.end(name)
    live(monitor, "pod-2", range(14, 30), alarms=[25])
    for refused in (["pod-*"], 9, None, None, "x"), (["pod-*"], 10, 13, None, "x"), (["p*"], 3, 5):
        with pytest.raises(HistoryError):
            monitor.mark_incident(*refused)
    with pytest.raises(HistoryError):
        monitor.withdraw_incident(["pod-*"], "x")
    monitor.mark_incident(["pod-*"], 10, 20, "leak", "x")
    scores = monitor.snapshot()["d"]
    assert (outcome(scores), scores.of_kind("leak").add.mean) == ((1, 0, 1), 2)


def test_a_mistyped_name_or_pattern_is_named():
    monitor = new_monitor()
    live(monitor, "api-1", range(5))
    monitor.mark_incident(["api-*", "apu-1", "db-*"], 1, 3)
    assert monitor.unknown_streams().keys() == {"apu-1", "db-*"}


def test_there_is_a_limit_which_still_lets_them_be_corrected(monkeypatch):
    monkeypatch.setattr(shared, "MAX_SHARED_INCIDENTS", 1)
    monitor = new_monitor()
    monitor.mark_incident(["*"], 1, 3)
    monitor.mark_incident(["*"], 1, 4)
    with pytest.raises(LimitError):
        monitor.mark_incident(["*"], 5, 6)
    assert [incident.end for incident in monitor.incidents()] == [4]
