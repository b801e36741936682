"""Incidents give the runs of the labels that they stand for, however they were edited."""

import pickle

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import kmstream as km
from kmstream.monitor import HistoryError, LimitError, tracker_of
from tests.oracle import LOUD, QUIET, Case, Loud, counted, expected

START = 1_700_000_000
LENGTH = 24


def fed(length=1000, every=100, **rules):
    """A stream "s" with an alarm at 50, 150, and so on."""
    monitor = km.Monitor({"d": Loud()}, **rules)
    values = [LOUD if i % every == every // 2 else QUIET for i in range(length)]
    times = [START + i for i in range(length)] if monitor.settings.timed else None
    monitor.update_many("s", values, times)
    return monitor


def counts(monitor):
    scores = monitor.snapshot()["d"]
    return scores.false_alarms, scores.detections, scores.misses


def labels_of(spans, changes, recoveries):
    """Read from the wording, one sample at a time."""

    def end_of(start, end):
        return end or min((at for at in recoveries if at > start), default=99)

    spans = [
        (start, end_of(start, end)) for start, end in [*spans, *((at, None) for at in changes)]
    ]
    ends = {end for _, end in spans}
    return (
        sorted({start for start, _ in spans}),
        [at for at in sorted(ends) if not any(start < at < end for start, end in spans)],
    )


AT, IDS = st.integers(0, LENGTH), st.sampled_from("abc")
STEPS = st.one_of(
    st.tuples(st.just("incident"), IDS, AT, st.none() | st.integers(1, 12)),
    st.tuples(st.just("withdraw"), IDS),
    st.tuples(st.sampled_from(["change", "recovery"]), AT),
    st.tuples(st.just("samples"), st.integers(1, LENGTH)),
    st.tuples(st.sampled_from(["read", "restore"])),
)


@given(st.lists(STEPS, max_size=12), st.sets(AT), st.sampled_from([0, 2]), st.booleans())
@example([("incident", "a", 2, None), ("incident", "b", 5, 3)], {10}, 0, False)
def test_any_edits_in_any_order_agree_with_the_oracle(steps, alarms, lead, batched):
    monitor, values = km.Monitor({"d": Loud()}, lead=lead), Case(LENGTH, alarms).samples()
    spans, loose = {}, {"change": set(), "recovery": set()}

    def needed():
        starts = [start for start, end in spans.values() if end is None] + [*loose["change"]]
        return {min((at for at in loose["recovery"] if at > start), default=0) for start in starts}

    def forget(id_):
        before = needed()
        del spans[id_]
        loose["recovery"] -= before - needed()

    for verb, *fields in [*steps, ("samples", LENGTH)]:
        if verb == "incident":
            id_, start, length = fields
            end = length and start + length
            if id_ in spans:
                forget(id_)
            spans[id_] = start, end
            if batched:
                monitor.apply(km.Batch(edits=[km.Edit(verb, "s", start, until=end, id=id_)]))
            else:
                monitor.mark_incident("s", start, end, id=id_)
        elif verb == "withdraw" and fields[0] in spans:
            forget(fields[0])
            monitor.withdraw_incident("s", fields[0])
        elif verb in loose:
            loose[verb].add(fields[0])
            monitor.mark_many("s", fields, verb == "change")
        elif verb == "samples":
            monitor.update_many("s", values[: fields[0]])
            del values[: fields[0]]
        elif verb == "read":
            monitor.snapshot()
        elif verb == "restore":
            monitor = pickle.loads(pickle.dumps(monitor))
    case = Case(LENGTH, alarms, *labels_of(spans.values(), *loose.values()))
    assert counted(monitor.snapshot()["d"]) == expected([case], lead=lead)
    assert len(monitor.incidents()) == len(spans) + len(loose["change"])


def test_a_correction_leaves_no_phantom_miss():
    monitor = fed()
    id_ = monitor.mark_incident("s", 300, 400, "leak")
    assert monitor.mark_incident("s", 298, 400, "leak", id_) == id_ == "300"
    assert (counts(monitor), monitor.snapshot()["d"].add.mean) == ((9, 1, 0), 52)
    assert monitor.incidents() == [km.Incident("s", 298, 400, "leak", "300")]
    assert monitor.mark_incident("s", 300, 310) == "300-2"  # a new one, though its id was taken


def test_the_same_start_extends_an_incident():
    monitor = fed()
    for end, false_alarms in [(None, 5), (600, 9), (900, 6), (600, 9)]:
        monitor.mark_incident("s", 500, end)
        assert counts(monitor) == (false_alarms, 1, 0)
    assert len(monitor.incidents()) == 1


@pytest.mark.parametrize(("outer_end", "false_alarms"), [(900, 2), (None, 1)])
def test_an_incident_inside_another_does_not_end_it(outer_end, false_alarms):
    monitor = fed()
    outer, inner = monitor.mark_incidents([("s", 100, outer_end), ("s", 300, 400)])
    assert counts(monitor) == (false_alarms, 2, 0)
    monitor.withdraw_incident("s", outer)
    assert counts(monitor) == (9, 1, 0)
    monitor.withdraw_incident("s", inner)
    assert monitor.snapshot() == fed().snapshot()
    assert monitor.timeline("s").labels == []


def test_a_shift_with_no_end_keeps_no_later_incident_from_ending():
    monitor = fed(changes="shift")
    monitor.mark_incident("s", 100)
    monitor = pickle.loads(pickle.dumps(monitor))
    monitor.mark_incident("s", 300, 310)
    assert counts(monitor) == (9, 1, 1)


def test_changes_and_recoveries_are_incidents_too():
    monitor = fed()
    monitor.mark_many("s", [100, 200, 200, 300, 700], [True, False, True, False, True], "leak")
    assert [incident[1:] for incident in monitor.incidents()] == [
        (100, 200, "leak", "100"),
        (200, 300, "leak", "200"),
        (700, None, "leak", "700"),
    ]
    monitor.withdraw_incident("s", "200")
    monitor.mark_incident("s", 698, 800, id="700")
    assert monitor.timeline("s").labels == [
        (100, "change", "leak"),
        (200, "recovery", None),
        (698, "change", None),
        (800, "recovery", None),
    ]
    monitor.unmark("s", 200)
    with pytest.raises(ValueError, match="incident '700'; correct or withdraw it whole"):
        monitor.unmark("s", 800)
    assert [incident.end for incident in monitor.incidents()] == [800, None]


def test_a_recovery_at_the_next_sample_ends_an_incident():
    monitor = fed(clock="time", max_gap=60)
    id_ = monitor.mark_incident("s", START + 900)
    monitor.mark_incident("s", START + 1010, START + 1020)
    monitor.mark_recovery("s")
    monitor.update_many("s", [QUIET, QUIET, LOUD], [START + 1005, START + 1015, START + 1025])
    assert monitor.incidents()[0] == ("s", START + 900, START + 1005, None, id_)
    assert (id_, counts(monitor)) == ("2023-11-14T22:28:20Z", (10, 1, 1))


def test_incidents_follow_a_name_from_one_stream_to_the_next():
    monitor = fed(clock="time", max_gap=60)
    monitor.mark_incidents([("s", START + 40, START + 60), ("s", START + 2000, None, "leak", "x")])
    monitor.end("s")
    monitor.update_many("s", [QUIET, LOUD], [START + 1990, START + 2003])
    assert monitor.snapshot()["d"].kinds["leak"].mean == 3
    monitor.mark_incident("s", START + 145, START + 160, "leak", "x")  # into the ended one
    assert monitor.snapshot()["d"].kinds["leak"].mean == 5
    assert [incident.start - START for incident in monitor.incidents("s")] == [40, 145]
    assert counts(monitor) == (9, 2, 0)


def test_an_export_imports_again_and_again():
    monitor, copy = fed(), fed()
    monitor.mark_many("s", [100, 200, 900], [True, False, True])
    monitor.mark_incidents([("s", 150, 400, "jam", "INC-1"), ("later", 5, 9)])
    for target in monitor, copy, copy:
        target.mark_incidents(monitor.incidents())
    assert (copy.snapshot(), copy.incidents()) == (monitor.snapshot(), monitor.incidents())
    assert [incident.id for incident in copy.incidents(last=2)] == ["INC-1", "900"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (("s", 5, 5), "must follow its start"),
        (("s", 5, 9, None, 7), "id is some text"),
        (("s", 5, 9, ""), "kind is named by some text"),
        (("s", 950, START), "a time needs"),
        (("s", 5, 9), "older than the stream's history"),
    ],
)
def test_one_bad_incident_refuses_them_all(bad, message):
    monitor = fed(history=3)
    with pytest.raises((ValueError, TypeError), match=message):
        monitor.mark_incidents([("new", 1, 2), ("s", 940, 960, "leak"), bad])
    assert (monitor.incidents(), monitor.streams(), tracker_of(monitor).kinds) == ([], ["s"], ())
    edits = [km.Edit("incident", "s", start, None, end) for start, end in [(940, 960), (5, 5)]]
    with pytest.raises(km.RowError, match="edit 1"):
        monitor.apply(km.Batch("s", [LOUD], edits=edits))
    assert monitor.snapshot() == fed().snapshot()


def test_an_unknown_id_is_named():
    monitor = fed()
    monitor.mark_incident("s", 1, 2, id="INC-1")
    with pytest.raises(ValueError, match="no incident 'INC-2'; it has 'INC-1'"):
        monitor.withdraw_incident("s", "INC-2")


def test_old_incidents_are_forgotten_with_their_history_and_stay_counted():
    monitor = km.Monitor({"d": Loud()}, history=4)
    monitor.mark_incident("s", 0, 5, id="first")
    for start in range(0, 400, 10):
        monitor.update_many("s", [QUIET, LOUD, *[QUIET] * 6, LOUD, QUIET])
        monitor.mark_incident("s", start, start + 5)
    assert counts(monitor) == (40, 40, 0)
    assert len(monitor.incidents()) < 10
    with pytest.raises(HistoryError):
        monitor.withdraw_incident("s", monitor.incidents()[0].id)


def test_the_end_of_an_incident_that_began_before_history_can_still_be_given():
    monitor = fed(100, history=2)
    monitor.mark_incident("s", 90)
    monitor.update_many("s", [LOUD] * 50)
    monitor.mark_incident("s", 90, 149)
    assert counts(monitor) == (2, 1, 0)


def test_a_withdrawn_kind_frees_its_place():
    monitor = fed()
    ids = monitor.mark_incidents([("s", 30 * n, 30 * n + 25, f"kind {n}") for n in range(31)])
    monitor.snapshot()
    with pytest.raises(LimitError):
        monitor.mark_change("s", 990, "one more")
    monitor.withdraw_incident("s", ids[1])
    monitor.withdraw_incident("s", ids[2])
    assert len(tracker_of(monitor).kinds) == 29
    monitor.mark_incident("s", 45, 55, "one more")
    monitor.apply(km.Batch(edits=[km.Edit("change", "s", 990, "another")]))
    kinds = monitor.snapshot()["d"].kinds
    assert (len(kinds), kinds["one more"].mean, "kind 1" in kinds) == (31, 5, False)


def test_a_kind_keeps_its_place_while_runs_of_it_are_counted():
    monitor = km.Monitor({"d": Loud()}, history=1)
    for number in range(31):
        monitor.mark_change(number, 0, f"kind {number}")
        monitor.update(number, LOUD)
        monitor.end(number)
    monitor.runs("d")  # lets go of the ended streams
    with pytest.raises(LimitError):
        monitor.mark_change("s", 0, "one more")
