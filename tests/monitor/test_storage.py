import io
import json
import pickle

import numpy as np
import pytest
from river import drift

import kmstream as km
from kmstream.monitor import tracker_of
from tests.oracle import LOUD, QUIET, Loud, counted


def detectors():
    return {
        "adwin": drift.ADWIN(delta=0.5, clock=4),
        "kswin": drift.KSWIN(alpha=0.2, window_size=20, stat_size=5),
        "cusum": km.detectors.CUSUM(threshold=2),
        "lambda": km.Threshold(lambda x: x * x, threshold=4),
    }


@pytest.mark.parametrize("runs", ["all", "first"])
@pytest.mark.parametrize("rules", [{"window": 200}, {"clock": "time", "max_gap": 9, "window": 300}])
def test_a_restored_monitor_goes_on_as_if_unbroken(tmp_path, rules, runs):
    def go(interrupt):
        rng, monitor = np.random.default_rng(0), km.Monitor(detectors(), runs=runs, **rules)
        for turn in range(4):
            times = np.arange(150 * turn, 150 * turn + 150) if "clock" in rules else None
            streams = rng.choice(["a", "b", f"brief {turn}"], 150)
            monitor.update_many(streams, rng.normal(turn, 1, 150), times)
            monitor.assign("a", "north")
            monitor.mark_change("b", kind="leak")
            monitor.end(f"brief {turn}")
            monitor = interrupt(monitor)
            monitor.mark_recovery("b", at=tracker_of(monitor).position("b") - 5)
        return monitor.snapshot(), monitor.snapshot(recent=True)

    def through_a_file(monitor):
        monitor.save(tmp_path / "state")
        return km.Monitor.load(tmp_path / "state", detectors())

    unbroken = go(lambda monitor: monitor)
    assert all(scores.false_alarms + scores.detections for scores in unbroken[0].values())
    assert go(lambda monitor: pickle.loads(pickle.dumps(monitor))) == unbroken
    assert go(through_a_file) == unbroken


def used():
    monitor = km.Monitor({"gone": Loud(2), "kept": Loud(), "changed": Loud()}, window=1000)
    for stream in "over", "going":
        monitor.update_many(stream, [QUIET, LOUD, QUIET, QUIET, QUIET])
    monitor.end("over")
    return monitor


def test_other_detectors_keep_only_the_history_that_is_theirs():
    wanted = {"new": Loud(1), "changed": Loud(1), "kept": Loud()}
    monitor = km.Monitor.restore(used().checkpoint(), wanted)
    monitor.update_many("going", [QUIET, 3.0])
    monitor.mark_change("over", at=1)
    for snapshot in monitor.snapshot(), monitor.snapshot(recent=True):
        assert counted(snapshot["kept"]) == (
            {(1, False): 1, (2, True): 1, (5, True): 1},
            {(0, True): 1},
        )
        assert counted(snapshot["new"]) == counted(snapshot["changed"]) == ({(2, True): 1}, {})
        assert list(snapshot) == list(wanted)


def test_a_state_that_cannot_be_read_censors_the_open_runs_and_keeps_the_rest():
    monitor = km.Monitor.restore(used().checkpoint() | {"state/1": b"from another release"})
    monitor.update_many("going", [QUIET, LOUD])
    assert counted(monitor.snapshot()["kept"])[0] == {(2, True): 3, (3, False): 2}
    assert counted(monitor.snapshot()["changed"])[0] == {(2, True): 2, (3, False): 1, (5, True): 1}


def test_a_detector_whose_class_is_gone_watches_nothing_until_it_is_given_again():
    monitor = km.Monitor.restore(used().checkpoint() | {"template/1": b"no such class"})
    monitor.update_many(["going", "new"] * 50, [QUIET] * 100)
    assert counted(monitor.snapshot()["kept"]) == counted(used().snapshot()["kept"])
    monitor = km.Monitor.restore(monitor.checkpoint(), {"kept": Loud()})
    monitor.update("going", LOUD)
    assert counted(monitor.snapshot()["kept"])[0] == {(2, True): 2, (3, False): 2, (1, True): 1}


def test_an_outside_detector_takes_no_alarms_from_before_it_was_added():
    monitor = km.Monitor.restore(used().checkpoint(), {"plc": km.External()}, history=np.int64(50))
    monitor.update_many("going", [QUIET] * 3)
    for stream in "going", "over":
        with pytest.raises(ValueError, match="outside what was watched"):
            monitor.record(stream, {"plc": [4]})
    monitor.record("going", {"plc": [5]})
    restored = pickle.loads(pickle.dumps(monitor))
    assert counted(restored.snapshot()["plc"])[0] == {(1, True): 1, (2, False): 1}
    assert restored.settings.history == 50


def test_counts_and_labels_are_plain_data():
    parts = used().checkpoint()
    arrays = [data for name, data in parts.items() if name.startswith("array/")]
    assert {np.load(io.BytesIO(data), allow_pickle=False).dtype.kind for data in arrays} == {
        "i",
        "b",
    }
    newer = json.dumps(json.loads(parts["monitor"]) | {"format": 99}).encode()
    with pytest.raises(ValueError, match="has format 99"):
        km.Monitor.restore(parts | {"monitor": newer})
