"""The setting `running`, against the oracle and by each way of feeding."""

import pickle

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.detectors import Column
from kmstream.monitor import Backfiller, Batch, RowError, Tracker, monitor_of, tracker_of
from kmstream.runs.settings import Condition
from tests.oracle import Case, Level, Loud, counted, expected, mark

START = 1_700_000_000


def loud():
    return Column("x") | Loud()


def pump(seed, length=80):
    """Its speed is read only now and then, and some samples are empty."""
    rng = np.random.default_rng(seed)
    rpm = rng.choice([np.nan, 0, 900], length, p=[0.7, 0.1, 0.2])
    x = rng.choice([0.0, 1.0], length, p=[0.8, 0.2])
    x[np.isnan(rpm) & (rng.random(length) < 0.1)] = np.nan
    labels = [(int(at), bool(rng.integers(2))) for at in rng.integers(0, length, 8)]
    return pd.DataFrame({"x": x, "rpm": rpm}), labels


def case_of(frame, labels, skip):
    unwatched, started = [], None
    for i, rpm in enumerate(frame.rpm.ffill()):
        if not rpm > 100:
            started = None
        elif started is None:
            started = i
        if started is None or i - started < skip or np.isnan(frame.x[i]):
            unwatched.append(i)
    changes, recoveries = ([at for at, change in labels if change == kind] for kind in (1, 0))
    return Case(len(frame), list(np.flatnonzero(frame.x == 1)), changes, recoveries, unwatched)


@pytest.mark.parametrize("skip", [0, 2])
@pytest.mark.parametrize("seed", range(8))
def test_each_way_of_feeding_agrees_with_the_oracle(seed, skip):
    frame, labels = pump(seed)
    rules = {"running": "rpm>100", "skip": skip, "lead": seed % 3}
    whole, single, flagged = (km.Monitor({"d": loud()}, **rules) for _ in range(3))
    wrapper = km.Monitored(loud(), **rules)
    whole.update_many("s", frame)
    flagged.update_many("s", frame[["x"]], running=frame.rpm.ffill() > 100)
    for i, sample in enumerate(frame.to_dict("records")):
        single.update("s", sample)
        wrapper.update(sample)
        if i % 30 == 7:
            single, wrapper = pickle.loads(pickle.dumps((single, wrapper)))
    wanted = expected([case_of(frame, labels, skip)], lead=seed % 3)
    for at, change in labels:
        (wrapper.mark_change if change else wrapper.mark_recovery)(at)
    assert counted(wrapper.scores) == wanted
    for monitor in whole, single, flagged:
        monitor.snapshot()
        for at, change in labels:
            mark(monitor, "s", at, change)
        snapshot = monitor.snapshot()
        assert counted(snapshot["d"]) == wanted
        assert (snapshot.samples, snapshot.missing) == (len(frame), frame.x.isna().sum())


def timed(detector=None, **rules):
    rules = {"clock": "time", "max_gap": 10, "running": "on=true"} | rules
    return km.Monitor({"d": detector or loud()}, **rules)


def feed(monitor, story):
    """A character a second: stopped (_), quiet (.), loud (!), or no sample."""
    for second, state in enumerate(story):
        if state != " ":
            monitor.update("s", {"x": state == "!", "on": state != "_"}, START + second)


def test_a_short_stop_is_not_watched_and_only_a_fault_in_an_outage_is_missed():
    monitor = timed()
    feed(monitor, "....__...            ..._            ..!")
    for start in 4, 12, 28:
        monitor.mark_incident("s", START + start, START + start + 1)
    clean, delays = counted(monitor.snapshot()["d"])
    assert sum(duration * count for (duration, _), count in clean.items()) == 3 + 2 + 2 + 2
    assert delays == {(0, False): 1}
    assert [miss.at for miss in monitor.missed("d")] == [START + 12]


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(("rpm", "misses"), [(None, 2), (0, 0)])
def test_faults_are_missed_where_the_sensors_die_for_good(is_late, rpm, misses):
    monitor = km.Monitor({"loud": Column("x") | Loud()}, clock="time", max_gap=5, running="rpm>0")
    samples = [{"x": 0, "rpm": 1}] * 50 + [{"x": None, "rpm": rpm}] * 50
    incidents = [("pump", 50, 60), ("pump", 80)]
    monitor.mark_incidents([] if is_late else incidents)
    monitor.update_many("pump", samples, np.arange(100))
    monitor.snapshot()
    monitor.end("pump")
    monitor.snapshot()
    monitor.mark_incidents(incidents)
    scores = monitor.snapshot()["loud"]
    assert (scores.misses, scores.detections) == (misses, 0)
    assert scores.clean.counts.totals.watched == pytest.approx(49, rel=1e-3)


def test_a_condition_that_never_holds_is_named():
    monitor = km.Monitor({"loud": Column("x") | Loud()}, running="rmp>0")
    monitor.update("pump", {"x": 0, "rpm": 1})
    assert "rmp>0" in repr(monitor.snapshot())


def test_detectors_get_the_samples_in_a_skip_but_none_in_a_stop():
    monitor = timed(skip=2)
    table = {"x": [1] * 6, "on": [None, 1, None, 0, None, 1]}
    assert monitor.update_many("s", table, START + np.arange(6)).index.tolist() == [1, 2, 5]
    assert monitor.snapshot()["d"].false_alarms == 0


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize(
    ("story", "clean", "standing"),
    [
        ("......_!!....", {(6, False): 1}, 0),  # The first sample watched clears it.
        ("......_!.....", {(6, False): 1}, 0),
        ("......_!!!!..", {(3, False): 1, (1, False): 1}, 2),
        (".....!_!!....", {(3, True): 1, (3, False): 1}, 0),
    ],
)
def test_an_alarm_that_is_raised_in_a_skip_is_not_false_but_stands(
    story, clean, standing, snapshots
):
    monitor = timed(Column("x") | Level(), skip=2)
    for second in range(len(story)):
        feed(monitor, " " * second + story[second])
        if snapshots:
            monitor.snapshot()
    scores = monitor.snapshot()["d"]
    assert {run: n for run, n in counted(scores)[0].items() if run[0]} == clean
    assert scores.time_in_alarm == pytest.approx(standing / 6, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_standing_alarms_count_alike_however_the_samples_are_cut(seed):
    frame, _ = pump(seed, 150)
    whole, cut = (km.Monitor([Column("x") | Level()], running="rpm>100", skip=2) for _ in range(2))
    whole.update_many("s", frame)
    for sample in frame.to_dict("records"):
        cut.update("s", sample)
        cut.snapshot()
    assert whole.snapshot() == cut.snapshot()


def test_forgetting_changes_no_score():
    frame, labels = pump(0, 3000)
    rules = {"running": "rpm>100", "skip": 2}
    short, long = (km.Monitor({"d": loud()}, history=history, **rules) for history in (3, 10**4))
    for monitor in short, long:
        for at, change in labels:
            mark(monitor, "s", at, change)
        for start in range(0, 3000, 100):
            monitor.update_many("s", frame[start : start + 100])
    assert tracker_of(short).streams.ledger.log.streams["floor"][0] > 0
    assert counted(short.snapshot()["d"]) == counted(long.snapshot()["d"])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [Loud, Level])
def test_a_backfill_gives_the_scores_of_a_detector_that_was_always_there(kind, seed):
    frame, _ = pump(seed, 120)
    detectors = {"old": Column("x") | kind()}
    monitor = km.Monitor(detectors, running="rpm>100", skip=3)
    tracker_of(monitor).send_samples_to(lambda samples: None)
    monitor.update_many("s", frame[:100])
    detectors["new"] = Column("x") | kind(bit=0)
    live = Tracker.restore(monitor.checkpoint(), detectors, {}, backfills=True)
    backfiller = Backfiller(live)
    for start in range(0, 100, 5):
        backfiller.feed([1] * 5, frame[start : start + 5], None, np.arange(start, start + 5))
        backfiller.hand_over()
    backfiller.finish()
    monitor_of(live).update_many("s", frame[100:])
    snapshot = monitor_of(live).snapshot()
    assert counted(snapshot["new"]) == counted(snapshot["old"])
    assert snapshot["new"].time_in_alarm == snapshot["old"].time_in_alarm


def test_an_outside_alarm_in_a_stop_counts_for_nothing():
    monitor = timed(km.External())
    feed(monitor, "...___...")
    monitor.record("s", {"d": [START + 4, START + 7]})
    assert counted(monitor.snapshot()["d"])[0] == {(3, True): 1, (1, False): 1}


def test_what_is_left_out_first_is_not_left_out_after_a_stop():
    monitor = timed()
    tracker_of(monitor).leave_out_first(2)
    feed(monitor, ".!..._.!..")
    assert counted(monitor.snapshot()["d"])[0] == {(3, True): 1, (2, False): 1}


def test_a_condition_can_be_on_text_on_a_number_or_on_a_place_in_a_vector():
    for running, values in [
        ("mode='full load'", pd.DataFrame({"mode": ["idle", "full load", None], "x": 1})),
        ("value>=1", [0, 1, 2]),
        ("2!=0", [[1, 0], [1, 5], [1, np.nan]]),
    ]:
        monitor = km.Monitor({"d": km.Threshold(lambda x: 1, threshold=0)}, running=running)
        assert monitor.update_many("s", values).index[0] == 1
        assert monitor.trace("d").watched.stop.tolist() == [2]


def test_a_sample_that_cannot_have_the_sensor_is_refused_whole():
    monitor = km.Monitor({"d": Loud()}, running="rpm>100")
    with pytest.raises(ValueError, match="needs the sensor 'rpm'"):
        monitor.update("s", 1.0)
    with pytest.raises(RowError, match=r"sample 1: .*'rpm'"):
        monitor.apply(Batch("s", [None, 1.0]))
    with pytest.raises(ValueError, match="for each sample"):
        monitor.update_many("s", [1.0, 2.0], running=[True])
    assert monitor.streams() == []
    assert len(monitor.update_many("s", [None, np.nan])) == 0


@pytest.mark.parametrize("change", [{"running": None}, {"running": "on=0"}, {"skip": 5}])
def test_what_was_watched_cannot_be_counted_again(change):
    with pytest.raises(ValueError, match="cannot be counted again"):
        km.Monitor.restore(timed().checkpoint(), **change)


def test_settings_that_cannot_work_with_running_are_refused():
    with pytest.raises(ValueError, match="running"):
        km.Pooled(Loud(), running="rpm>100")
    with pytest.raises(ValueError, match="first"):
        timed(runs="first", skip=1)


@pytest.mark.parametrize(
    ("text", "holding", "failing"),
    [
        ("rpm > 1e2", [101, "150"], [100, "fast"]),
        ("Motor on=True", [True, 1.0, "TRUE"], [False, "off"]),
        ("t<=-.5", [-0.5], [0]),
        ('state!="<1"', ["run", 1], ["<1"]),
        ("code='01'", ["01"], [1, "1"]),
    ],
)
def test_conditions(text, holding, failing):
    condition = Condition.parse(text)
    assert all(map(condition.holds, holding))
    assert not any(map(condition.holds, failing))


@pytest.mark.parametrize("text", ["rpm", "rpm==1", "=1", "rpm=", "a=>1", "1<a<2", "a>fast", 5])
def test_a_bad_condition_is_refused_by_its_options_name(text):
    with pytest.raises(ValueError, match=r"^running"):
        km.Monitor({"d": Loud()}, running=text)
