"""`evaluate` on a daemon's state folder, against the daemon's own scores."""

import pickle
import time
from pathlib import Path

import numpy as np
import pytest
from river import drift

import kmstream as km
from kmstream import checkpoint
from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from kmstream.detectors import CUSUM, Column, Limit
from tests.servers import wait_for

SPEC = "Limit:high=1.5,2.5"
VALUES = np.random.default_rng(2).normal(size=(3000, 2))
VALUES[1000:1050, 0] += 3
VALUES[2500:2600, 1] += 2
VALUES[::97] = np.nan
START = int(time.time()) - 10_000
TIMED = {"monitor.clock": "time", "monitor.max_gap": 9, "monitor.lead": 4}


def daemon_in(folder, keys, templates=None):
    own = {"listen": "127.0.0.1:0", "state": str(folder), "detectors": SPEC}
    return Daemon(load(None, own | {"checkpoint_every": 0.05} | keys), templates)


def feed(daemon, timed, value=lambda x: x):
    def at(index):
        return START + 2 * index if timed else index

    for start in range(0, 3000, 500):
        daemon.submit(
            {"stream": name, "value": value(x), "group": name.upper()}
            | ({"time": at(n)} if timed else {})
            for n in range(start, start + 500)
            for name, x in zip("ab", VALUES[n].tolist(), strict=True)
        )
    labels = [("a", "change", 999), ("a", "recovery", 1050), ("b", "change", 2500)]
    daemon.submit(
        {"stream": name, "label": label, "at": at(n) + timed} for name, label, n in labels
    )


def rows(snapshot):
    return [scores.row() for scores in snapshot.values()]


@pytest.mark.parametrize("keys", [{"monitor.settle": 7}, TIMED])
def test_a_running_daemon_gives_its_own_scores(cli, tmp_path, keys):
    with daemon_in(tmp_path, keys) as daemon:
        feed(daemon, keys is TIMED)
        live = daemon.monitor.snapshot()
        wait_for(lambda: km.Monitor.load(tmp_path / "checkpoint.db").snapshot() == live)
        found = km.evaluate(tmp_path, SPEC).snapshot
    assert rows(found) == rows(live)
    assert list(found.groups) == ["A", "B"]
    rules = cli.json("evaluate", tmp_path, "--detector", SPEC)["settings"]
    assert (rules["settle"], rules["lead"]) == (live.settings.settle, live.settings.lead)
    given = km.evaluate(str(tmp_path), SPEC, settle=0, lead=0, max_delay=0).snapshot.settings
    assert given.settle == given.lead == given.max_delay == 0


def test_a_stream_starts_after_the_fault_in_which_its_kept_samples_begin(tmp_path):
    with daemon_in(tmp_path, {"samples.bytes": 150_000, "checkpoint_every": 3600}) as daemon:
        feed(daemon, timed=False)
    for path in sorted((tmp_path / "samples").iterdir())[:2]:
        path.unlink()
    expected = km.Monitor(km.detectors.parse_spec(SPEC))
    expected.update_many("a", VALUES[1050:, 0])
    expected.update_many("b", VALUES[1000:, 1])
    expected.mark_change("b", 1500)
    assert rows(km.evaluate(tmp_path, SPEC).snapshot) == rows(expected.snapshot())


def test_a_key_of_records_is_chosen_and_a_name_may_be_used_twice(tmp_path):
    with daemon_in(tmp_path, {}, {"high": km.Threshold(lambda x: x["flow"], 1)}) as daemon:
        for flows in ([0, 2, 0], [3, 0, 0, 3]):
            samples = [{"stream": "a", "value": {"flow": x, "heat": 9}} for x in flows]
            daemon.submit([*samples, {"stream": "a", "end": True}])
    snapshot = km.evaluate(tmp_path, {"high": km.Threshold(abs, 1)}, value="flow").snapshot
    assert (snapshot["high"].false_alarms, snapshot.ended) == (3, 2)


def pumps(timed):
    """The battery is mostly blank, the flow is now and then, and `mode` is text."""
    for index, (flow, battery) in enumerate(VALUES[:600].tolist()):
        readings = {
            "battery": battery if index % 3 == 0 else None,
            "flow": flow * 4,
            "mode": "idle" if index % 5 == 0 else "run",
        }
        blanked = {key: None if x != x else x for key, x in readings.items()}
        event = {"stream": "ab"[index % 2], "value": None if index % 50 == 7 else blanked}
        yield event | ({"time": START + index} if timed else {})


ON_DICTS = {
    "lambda": km.Threshold(lambda x: x["flow"], 5),
    "column": Column("flow") | Limit(high=5),
    "text": km.Threshold(lambda x: x["flow"] if x["mode"] == "run" else 0, 5),
}


@pytest.mark.parametrize(("keys", "rules"), [({}, {}), (TIMED, {}), (TIMED, {"window": 100})])
def test_detectors_get_the_dicts_that_the_daemon_gave_them(tmp_path, keys, rules):
    with daemon_in(tmp_path, keys, ON_DICTS) as daemon:
        daemon.submit(pumps(keys is TIMED))
        live = daemon.monitor.snapshot()
    result = km.evaluate(tmp_path, ON_DICTS, report=tmp_path / "report.html", **rules)
    assert (rows(result.snapshot), result.snapshot.missing) == (rows(live), 12)
    assert live["column"].false_alarms > live["text"].false_alarms > 20


def test_dicts_may_be_fitted_on_and_have_a_code_for_no_reading(tmp_path):
    high = {"high": Column("flow") | Limit(high=5)}
    with daemon_in(tmp_path, {}, high) as daemon:
        flows = [1, 3] * 10 + [9999, 2, 9, 2]
        daemon.submit({"stream": "a", "value": {"flow": x, "battery": None}} for x in flows)
    assert km.evaluate(tmp_path, high).snapshot["high"].false_alarms == 2
    assert km.evaluate(tmp_path, high, missing=[9999, 0]).snapshot["high"].false_alarms == 1
    fitted = km.evaluate(tmp_path, {"chart": Column("flow") | CUSUM()}, fit_first=20)
    assert "mean=2:std=1" in fitted.snapshot.setups["chart"].spec.replace(".0", "")


def test_a_stream_whose_name_was_used_twice_is_seeded_by_that_name(tmp_path):
    dice = {"dice": drift.DummyDriftDetector("random", t_0=20, w=10, dynamic_cloning=False)}
    with daemon_in(tmp_path, {}, dice) as daemon:
        for _ in range(2):
            daemon.submit([*[{"stream": "a", "value": 0}] * 500, {"stream": "a", "end": True}])
        live = daemon.monitor.snapshot()
    assert live["dice"].false_alarms > 20
    assert rows(km.evaluate(tmp_path, dice).snapshot) == rows(live)


def test_what_cannot_be_is_named(tmp_path):
    with daemon_in(tmp_path, {"samples.age": 0}) as daemon:
        daemon.submit([{"stream": "a", "value": 1}])
    with pytest.raises(ValueError, match="has no kept samples"):
        km.evaluate(tmp_path)
    with pytest.raises(ValueError, match="a state folder takes no label"):
        km.evaluate(tmp_path, label="fault")


def test_no_pickle_in_the_folder_is_opened(tmp_path):
    class Touching:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with daemon_in(tmp_path, {}, {"": km.External()}) as daemon:
        daemon.submit([{"stream": "a", "value": 2}])
    with checkpoint.opened(tmp_path / "checkpoint.db") as parts:
        changed = dict(parts) | dict.fromkeys(["template/0", "state/0"], pickle.dumps(Touching()))
    checkpoint.write(tmp_path / "checkpoint.db", changed.items())
    assert km.evaluate(tmp_path, SPEC).snapshot.samples == 1
    assert not (tmp_path / "ran").exists()
