import json
import pickle

import numpy as np
import pytest

import kmstream as km
from kmstream.detectors import Column, External, Limit
from kmstream.detectors.readings import PACE, Readings, is_silent, note_reading
from kmstream.monitor import Scores, Snapshot, sensors, tracker_of
from kmstream.monitor.backfill import Backfiller
from kmstream.monitor.monitor import monitor_of
from kmstream.monitor.sensors import Silence
from kmstream.monitor.tracker import Tracker

START, NAMES = 1_700_000_000, ("flow", "head", "heat")
TIMED = {"clock": "time", "max_gap": 300}


def on(key):
    return Column(key) | Limit(high=5)


def pump(length=100, **dead):
    """Each keyword gives the indices from and up to which that sensor has no reading."""
    values = np.zeros((length, 3))
    for name, (start, stop) in dead.items():
        values[start:stop, NAMES.index(name)] = np.nan
    return Readings(NAMES, values)


def minutes(length, start=0):
    return START + 60.0 * np.arange(start, start + length)


def facts(snapshot):
    return snapshot.silent, {name: scores.blind for name, scores in snapshot.items()}


def test_a_case_worked_by_hand_on_the_sample_clock():
    monitor = km.Monitor({"flow": on("flow"), "head": on("head"), "typo": on("flw")})
    monitor.update_many("pump", pump(flow=(50, 100)))
    snapshot = monitor.snapshot()
    # The last reading is sample 49. Ten gaps have been missed after 59, so 60 to 99 are silent.
    assert snapshot.silent == {"flow": Silence(40, 1, (("pump", 49),))}
    assert facts(snapshot)[1] == {"flow": 0.4, "head": 0, "typo": 1}
    assert (snapshot["flow"].sensors, snapshot.silent_sensors) == (("flow",), 1)
    monitor.update("pump", {"flow": 0})
    assert monitor.snapshot().silent == {"flow": Silence(40)}


@pytest.mark.parametrize(("max_gap", "silent"), [(300, 40), (1800, 20)])
def test_silence_begins_after_ten_gaps_or_max_gap_if_that_is_longer(max_gap, silent):
    monitor = km.Monitor({"flow": on("flow")}, clock="time", max_gap=max_gap)
    monitor.update_many("pump", pump(flow=(50, 100)), minutes(100))
    expected = {"flow": Silence(60 * silent, 1, (("pump", START + 49 * 60),))}
    assert facts(monitor.snapshot()) == (expected, {"flow": silent / 99})


def test_a_slow_sensor_and_a_key_that_came_once_are_not_named():
    monitor = km.Monitor({"slow": on("slow")}, **TIMED)
    for index, time in enumerate(minutes(1000)):
        extra = {"note": 1} if index == 3 else {}
        monitor.update("pump", {"fast": 0, "slow": None if index % 30 else 0} | extra, time)
    # Until its second reading, only max_gap says how long the slow one may take.
    assert facts(monitor.snapshot()) == ({}, {"slow": 24 / 999})


def test_a_detector_is_blind_only_while_all_its_sensors_are_silent():
    detectors = {
        "both": Column(["flow", "head"]) | km.detectors.NPFocus(),
        "place": on(1),
        "all": km.detectors.NPFocus(),
        "function": km.Threshold(lambda x: x["flow"], threshold=5),
        "outside": External(),
    }
    monitor = km.Monitor(detectors)
    monitor.update_many("pump", pump(flow=(20, 80), head=(50, 100)))
    snapshot = monitor.snapshot()
    blind = {"both": 0.2, "place": 0.4, "all": 0, "function": None, "outside": None}
    assert facts(snapshot)[1] == blind
    assert not snapshot["both"].is_blind
    assert snapshot["place"].is_blind
    assert snapshot["place"].sensors == ("head",)
    assert list(snapshot.silent) == ["head", "flow"]  # One that is silent now comes first.


@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_vectors_sensors_are_counted_from_one(in_bulk):
    monitor, values = km.Monitor({"second": on(1)}), pump(head=(50, 100)).values
    if in_bulk:
        monitor.update_many("pump", values)
    else:
        for vector in values.tolist():
            monitor.update("pump", vector)
    expected = {"2": Silence(40, 1, (("pump", 49),))}
    assert facts(monitor.snapshot()) == (expected, {"second": 0.4})


def test_a_dead_stream_is_silent_until_it_ends_and_its_row_then_starts_afresh():
    monitor = km.Monitor({"flow": on("flow")}, history=1, **TIMED)
    monitor.update_many("dead", pump(50), minutes(50))
    monitor.update_many("live", pump(), minutes(100))
    # An outage is not watched, so it adds no time.
    expected = dict.fromkeys(NAMES, Silence(0, 1, (("dead", START + 49 * 60),)))
    assert facts(monitor.snapshot()) == (expected, {"flow": 0})
    monitor.end_many(["dead", "live"])
    assert not monitor.snapshot().silent
    tracker_of(monitor).streams.release()
    monitor.update_many("new", [{"rpm": 0}] * 50, minutes(50, 100))
    assert not monitor.snapshot().silent


def test_a_stop_silences_no_sensor_and_hides_no_dead_one():
    monitor = km.Monitor({"flow": on("flow")}, running="rpm>0")

    def run(length, **sample):
        monitor.update_many("pump", [sample] * length)
        return monitor.snapshot().silent

    assert not run(20, rpm=1, flow=0)
    assert not run(100, rpm=0)
    # These short spells add up to more than ten gaps only at the third.
    for _ in range(2):
        assert not run(5, rpm=1)
        assert not run(100, rpm=0)
    assert run(5, rpm=1) == {"flow": Silence(2, 1, (("pump", 19),))}
    assert run(1, rpm=0) == {"flow": Silence(2)}


def test_a_stop_counts_also_if_its_rows_are_empty():
    monitor = km.Monitor({"flow": on("flow")}, running="rpm>0")
    readings = pump(flow=(20, 85), head=(20, 80), heat=(20, 80))
    monitor.update_many("pump", readings, running=np.isfinite(readings.values[:, 1]))
    assert facts(monitor.snapshot()) == ({}, {"flow": 0})


def flaky(seed, length=400):
    """Sensors of several rates that die and come back, with outages and wholly missing samples."""
    rng = np.random.default_rng(seed)
    values = np.zeros((length, 3))
    for column, every in enumerate([1, 1, 3]):
        is_dead = (rng.random(length) < 0.02).cumsum() % 2 == 1
        values[is_dead | (np.arange(length) % every > 0), column] = np.nan
    gaps = rng.choice([60, 0, 1000], length, p=[0.96, 0.02, 0.02])
    return Readings(NAMES, values), START + gaps.cumsum().astype(float)


DETECTORS = {"flow": on("flow"), "heat": on("heat")}


def slowly(streams, timed):
    """The share blind of a detector on each sensor, by the rule and nothing else."""
    blind, watched = dict.fromkeys(DETECTORS, 0), 0
    for readings, times in streams:
        paces, before = {name: np.zeros(PACE) for name in DETECTORS}, -np.inf
        for index, sample in enumerate(readings.dicts()):
            if set(sample.values()) == {None}:
                continue
            tick, covered = index, 1
            if timed:
                tick = int(times[index])
                covered, before = tick - before if tick - before <= 300 else 0, tick
            watched += covered
            for name, pace in paces.items():
                if sample[name] is not None:
                    note_reading(pace, tick)
                elif is_silent(pace, tick, 300 if timed else 0):
                    blind[name] += covered
    return {name: blind[name] / watched for name in blind}


@pytest.mark.parametrize("timed", [False, True])
def test_every_road_gives_the_same(timed):
    rules, streams = TIMED if timed else {}, [flaky(seed) for seed in range(7)]

    def fed(feed, chosen=range(7)):
        monitor = km.Monitor(DETECTORS, **rules)
        for stream in chosen:
            readings, times = streams[stream]
            monitor = feed(monitor, stream, readings, times if timed else None) or monitor
        if timed:
            monitor.advance(max(times[-1] for _, times in streams))
        return monitor.snapshot()

    def as_a_table(monitor, stream, readings, times):
        monitor.update_many(stream, readings, times)

    def one_by_one(monitor, stream, readings, times):
        for index, sample in enumerate(readings.dicts()):
            absent = {key: reading for key, reading in sample.items() if reading is not None}
            monitor.update(stream, absent, times[index] if timed else None)

    def with_restarts(monitor, stream, readings, times):
        for start in range(0, len(readings), 150):
            part = slice(start, start + 150)
            monitor.update_many(stream, readings[part].dicts(), times[part] if timed else None)
            monitor = pickle.loads(pickle.dumps(monitor))
        return monitor

    whole = fed(as_a_table)
    assert facts(whole)[1] == pytest.approx(slowly(streams, timed))
    assert whole.silent_sensors > 3
    assert facts(fed(one_by_one)) == facts(fed(with_restarts)) == facts(whole)
    parts = [Snapshot.loads(fed(as_a_table, range(first, 7, 2)).dumps()) for first in (1, 0)]
    assert facts(Snapshot.total(parts)) == facts(whole)

    alone, (readings, times) = km.Monitored(on("flow"), **rules), streams[0]
    for index, sample in enumerate(readings.dicts()):
        alone.update(sample, times[index] if timed else None)
        if index == 200:
            alone = pickle.loads(pickle.dumps(alone))
    assert alone.scores.blind == fed(as_a_table, [0])["flow"].blind > 0


def test_a_detector_that_comes_later_is_blind_only_for_what_it_watched():
    monitor, readings = km.Monitor({"head": on("head")}), pump(flow=(50, 100))
    monitor.update_many("pump", readings)
    both = {"head": on("head"), "flow": on("flow")}
    joined = km.Monitor.restore(monitor.checkpoint(), both)
    joined.update_many("pump", pump(10, flow=(0, 1)))
    assert joined.snapshot()["flow"].blind == 0.1

    live = Tracker.restore(monitor.checkpoint(), both, {}, backfills=True)
    serials = live.streams.ledger.serials_of(np.zeros(100, np.int64))
    backfiller = Backfiller(live)
    backfiller.feed(serials, readings.dicts(), None, np.arange(100))
    backfiller.finish()
    assert monitor_of(live).snapshot()["flow"].blind == 0.4


def test_ever_new_keys_fill_no_memory_and_crowd_out_no_sensor_that_is_read(monkeypatch, caplog):
    monkeypatch.setattr(sensors, "MAX_SENSORS", 50)
    monitor, sizes = km.Monitor({"flow": on("flow")}), []
    for start in 0, 1000:
        keys = [f"key {number}" for number in range(start, start + 1000)]
        monitor.update_many("pump", [{key: 0, key * 100: 0} for key in keys])
        parts = monitor.checkpoint()
        sizes.append(len(parts["sensors/records"]) + len(parts["sensors"]))
    assert sizes[1] <= sizes[0] < 6000
    assert caplog.text.count("not followed") == 1
    monitor.update_many("pump", pump(flow=(50, 100)).dicts())
    assert list(monitor.snapshot().silent) == ["flow"]


def test_plain_numbers_leave_nothing_behind():
    monitor = km.Monitor({"high": Limit(high=5)})
    monitor.update_many("pump", [0, 1.5, None])
    monitor.update("pump", 2.0)
    assert facts(monitor.snapshot()) == ({}, {"high": None})
    assert not [part for part in monitor.checkpoint() if part.startswith("sensors")]


def test_a_snapshots_json_takes_any_name_and_may_lack_all_this():
    monitor = km.Monitor({"flow": on("flow")})
    monitor.update_many("\udc80", Readings(["\ud800", 7, "flow"], pump(flow=(50, 100)).values))
    snapshot = monitor.snapshot()
    assert facts(Snapshot.loads(snapshot.dumps())) == facts(snapshot)
    assert snapshot.silent["\\ud800"].longest == (("\\udc80", 49),)
    older = json.loads(snapshot.dumps())
    scores = older["groups"][0][1]["flow"]
    scores["blind"] = [2, 1]
    with pytest.raises(ValueError, match="blind"):
        Snapshot.loads(json.dumps(older))
    del older["silent"], scores["blind"], scores["sensors"]
    assert facts(Snapshot.loads(json.dumps(older))) == ({}, {"flow": None})


def test_a_sum_of_scores_keeps_the_rules_under_which_they_were_made():
    scores = km.Monitor({"high": Limit(high=5)}, lead=3, settle=7).snapshot()["high"]
    total = Scores.total([scores, scores])
    assert (total.lead, total.settle) == (3, 7)
