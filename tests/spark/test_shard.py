"""A shard by itself, which needs no Java."""

import json

import pyarrow as pa
import pytest

import kmstream as km
from tests.oracle import counted
from tests.spark.fleets import DETECTORS, LEVELS, fleet, shuffled

pytest.importorskip("pyspark")

from kmstream.spark.frames import UNREADABLE
from kmstream.spark.job import Job, check_layout, layout_of
from kmstream.spark.shard import Shard

COLUMNS = {"stream": pa.string(), "at": pa.int64(), "value": pa.float64(), "sequence": pa.int64()}
COLUMNS |= dict.fromkeys(["label", "kind", "detector", "group"], pa.string())
TIMED = {"clock": "time", "max_gap": 5}


def run(*batches, final=False, detectors=DETECTORS, value=None, **rules):
    """Each batch meets a shard that was restored from bytes, as in a query."""
    shard = Shard(km.Monitor(detectors, **rules))
    scale = 10**6 if rules.get("clock") == "time" else 1
    schema = pa.schema(COLUMNS | ({"value": value} if value else {}))
    for batch in batches:
        shard = Shard.loads(shard.dumps(), detectors)
        rows = [row | {"at": row["at"] * scale} if row.get("at") else row for row in batch]
        latest = max((r["at"] for r in rows if "value" in r and r["at"]), default=UNREADABLE)
        shard.take(pa.Table.from_pylist(rows, schema) if rows else None, latest, final)
    return shard.report()


def samples(values, start=0, stream="s", **more):
    return [{"stream": stream, "at": i, "value": x} | more for i, x in enumerate(values, start)]


def label(word, at=None, stream="s", **more):
    return {"stream": stream, "at": at, "label": word} | more


def clean(report):
    return counted(report.snapshots[0]["a"])[0]


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("rules", [{}, {"changes": "shift", "max_delay": 8, "settle": 2}])
@pytest.mark.parametrize("seed", range(4))
def test_shuffled_rows_give_the_counts_of_one_process(seed, rules, timed):
    rows, labels, monitor = fleet(seed, timed=timed, **rules)
    rules = rules | (TIMED if timed else {})
    assert run(shuffled(rows + labels), final=True, **rules).snapshots == [monitor.snapshot()]


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("when", ["early", "late", "twice"])
@pytest.mark.parametrize("seed", range(4))
def test_it_does_not_matter_when_labels_come(seed, when, timed):
    rows, labels, monitor = fleet(seed, timed=timed)
    ends = [row for row in labels if row["label"] == "end"]
    batches = [shuffled(rows[start : start + 150]) for start in range(0, len(rows), 150)]
    early, late = (ends if when == "late" else labels), ([] if when == "early" else labels)
    report = run(early, *batches, late, **(TIMED if timed else {}))
    assert (report.snapshots, report.refused) == ([monitor.snapshot()], 0)


@pytest.mark.parametrize("timed", [False, True])
def test_alarms_that_stand_carry_over_from_batch_to_batch(timed):
    rules = {"lead": 4, "skip": 6}
    rows, labels, monitor = fleet(0, timed=timed, detectors=LEVELS, **rules)
    batches = [shuffled(rows[start : start + 50]) for start in range(0, len(rows), 50)]
    report = run(labels, *batches, detectors=LEVELS, **rules, **(TIMED if timed else {}))
    assert report.snapshots == [monitor.snapshot()]
    assert all(scores.time_in_alarm and scores.early for scores in monitor.snapshot().values())


@pytest.mark.parametrize("rules", [{}, TIMED])
@pytest.mark.parametrize("when", ["early", "together", "late"])
def test_outside_alarms_stand_until_they_clear(rules, when):
    pager, rows = {"pager": km.External()}, samples([0] * 30, start=1)
    monitor = km.Monitor(pager, **rules)
    monitor.update_many("s", [0] * 30, **{"times" if rules else "indices": range(1, 31)})
    monitor.record("s", {"pager": [3, (8, 17), (25, None)]})
    said = [("alarm", 3), ("raise", 8), ("clear", 17), ("raise", 25), ("raise", 8)]
    alarms = shuffled([label(word, at, detector="pager") for word, at in said])
    batches = {
        "early": [alarms, rows[:10], rows[10:20], rows[20:]],
        "together": [shuffled(rows + alarms)],
        "late": [rows, alarms, alarms],
    }
    report = run(*batches[when], detectors=pager, **rules)
    assert (report.snapshots, report.refused) == ([monitor.snapshot()], 0)
    assert report.snapshots[0]["pager"].false_alarms == 3


def test_a_detector_that_is_put_back_has_its_counts_again():
    shard = Shard(km.Monitor(DETECTORS))
    shard.take(pa.Table.from_pylist(samples([0, 1, 1]), pa.schema(COLUMNS)), 2)
    other = Shard.loads(shard.dumps(), {"a": DETECTORS["b"]})
    assert other.report().snapshots[0]["a"].false_alarms == 0
    assert Shard.loads(other.dumps(), DETECTORS).report().snapshots[0]["a"].false_alarms == 2


def test_a_layout_of_format_1_had_no_lead_or_skip():
    layout = layout_of(Job(DETECTORS, 1, {}), "string")
    stored = json.dumps(
        {name: value for name, value in layout.items() if name not in ("lead", "skip")}
    )
    check_layout(stored, layout)
    for name in "lead", "skip":
        with pytest.raises(ValueError, match=f"{name} was 0 and is now 5"):
            check_layout(stored, layout_of(Job(DETECTORS, 1, {name: 5}), "string"))


def test_a_gap_is_missing_samples_however_long():
    report = run(samples([0, 0], start=10**11) + samples([0, 1], start=10**11 + 5))
    assert clean(report) == {(4, 1): 1}
    assert report.snapshots[0].missing == 10**11 + 3


def test_repeats_and_stragglers_are_dropped_and_counted():
    first = samples([0, 0]) + samples([0, 1], start=3)
    report = run(first + first[:1], samples([1], start=2) + first[-1:] + samples([0], start=5))
    assert clean(report) == {(4, 1): 1, (1, 0): 1}
    assert (report.snapshots[0].dropped, report.snapshots[0].missing) == (3, 1)


def test_equal_times_are_all_kept_in_an_order_that_shuffling_does_not_change():
    rows = [{"stream": "s", "at": 1 + i // 4, "value": float(i % 4)} for i in range(40)]
    snapshots = [run(shuffled(rows, seed), **TIMED).snapshots[0] for seed in range(3)]
    assert snapshots[0] == snapshots[1] == snapshots[2]
    assert (snapshots[0].samples, snapshots[0].dropped) == (40, 0)


def test_sequence_picks_the_first_of_two_samples_at_one_index():
    for kept in (0, 1):
        rows = samples([1 - kept], sequence=2) + samples([kept], sequence=1)
        assert clean(run(rows)) == {(1, kept): 1}


def test_a_withdrawal_undoes_the_labels_before_it():
    rows, change = samples([0, 0, 1]), label("change", 1)
    withdrawn, marked = {(3, 1): 1}, {(1, 0): 1}
    assert clean(run([*rows, change], [label("withdraw", 1)])) == withdrawn
    assert clean(run([label("withdraw", 1), *rows, change])) == withdrawn
    assert clean(run([*rows, label("withdraw", 1)], [change])) == marked
    assert clean(run([*rows, change | {"sequence": 2}, label("withdraw", 1, sequence=1)])) == marked


def test_a_row_can_be_a_sample_and_a_label():
    rows = samples([0, 0, 1], group="pumps")
    rows[1] |= {"label": "change", "kind": "leak"}
    scores = run(rows).snapshots[0].groups["pumps"]["a"]
    assert counted(scores) == ({(1, 0): 1}, {(1, 1): 1})
    assert list(scores.kinds) == ["leak"]


@pytest.mark.parametrize("rules", [{}, TIMED])
def test_a_straggler_does_not_start_an_ended_stream_anew(rules):
    rows = samples([0, 0, 0], start=1)
    snapshot = run([rows[0], rows[2], label("end")], rows, **rules).snapshots[0]
    assert (snapshot.streams, snapshot.ended, snapshot.dropped) == (0, 1, 3)


def test_an_end_after_the_last_sample_waits_for_max_gap_on_the_fleets_clock():
    first = [*samples([0, 0], start=1), label("end", 3)]
    assert run(first, samples([0], 8, "other"), **TIMED).snapshots[0].ended == 0
    assert run(first, samples([0], 9, "other"), **TIMED).snapshots[0].ended == 1


def test_bad_rows_are_counted_and_the_rest_are_applied():
    good = [label("change", 9), *samples([0], start=10)]
    bad = {
        "history": label("change", 0),
        "no stream": {"stream": None, "at": 11, "value": 1},
        "a sample needs a whole index": {"stream": "s", "at": None, "value": 1},
        "a label needs a whole index": label("end", UNREADABLE),
        "not 'chnage'": label("chnage", 3),
        "needs the column detector": label("raise", 3),
        "raises its own alarms": label("raise", 10, detector="a"),
        "its end came after": label("end", 4),
    }
    first = samples([3] * 10)  # Both alarm: a label is too old only once all have forgotten.
    report = run(first, [*bad.values(), *good, label("withdraw", 1)], history=3)
    assert report.snapshots == run(first, good, history=3).snapshots
    assert report.refused == len(bad) + 1
    assert all(cause in " ".join(report.reasons) for cause in bad)


def test_a_stream_is_watched_only_while_it_runs():
    detectors = {"a": km.Threshold(lambda x: x["p"], threshold=2)}
    rows = samples([{"p": 3, "rpm": rpm} for rpm in (None, 900, None, 0, None, 900, None, None)])
    kind = pa.struct({"p": pa.float64(), "rpm": pa.float64()})
    batches = rows[:2], rows[2:4], rows[4:]
    report = run(*batches, detectors=detectors, value=kind, running="rpm>100", skip=1)
    assert clean(report) == {(1, 1): 3}


def test_vectors_and_dicts_reach_their_detectors():
    detectors = {"a": km.Threshold(sum, threshold=2)}
    for odd in ([None, None], None, [None, None, None]):
        rows = samples([[0, 1], odd, [2, 1]])
        assert clean(run(rows, detectors=detectors, value=pa.list_(pa.float64()))) == {(2, 1): 1}
    detectors = {"a": km.Threshold(lambda x: x["p"], threshold=2)}
    rows = samples([{"p": 0}, None, {"p": 3}])
    for kind in pa.struct({"p": pa.float64()}), pa.map_(pa.string(), pa.float64()):
        assert clean(run(rows, detectors=detectors, value=kind)) == {(2, 1): 1}


def test_a_label_on_a_pattern_is_refused_unless_a_stream_has_that_name():
    rows = samples([0, 1, 0], stream="pod-1") + samples([0, 1, 0], stream="a*")
    report = run(rows + [label("change", 1, name) for name in ("*", "pod-*", "a*")])
    assert (report.refused, report.snapshots[0].waiting_labels) == (2, 0)
    assert len(report.snapshots[0]["a"].delays) == 1
    assert "Give each stream a row" in report.reasons[0]
