"""The state against an oracle: a plain monitor that takes the same events one by one."""

import json
import random
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import asdict

import pytest
from river import drift

from kmstream import External, Monitor, Threshold
from kmstream.checkpoint import CheckpointError
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.events import decode_message
from kmstream.daemon.store.folder import StateFolder
from kmstream.monitor import tracker_of

HIGH = {"high": Threshold(abs, threshold=3)}
BOTH = HIGH | {"pager": External()}


@contextmanager
def opened(config, detectors=HIGH, **options):
    """It makes no checkpoint at the end, as if it had been killed."""
    store = StateFolder(config, detectors, **options)
    with closing(store.journal):
        yield store


def commit(store, batch):
    batch.arrived = 10_000.0
    store.write([batch])
    return store.state.apply_entry([batch])[0]


def post(store, *events, key=None):
    body = "\n".join(map(json.dumps, events)).encode()
    return commit(store, Delivery.of_request(body, store.state.monitor.settings.timed, key))


def samples(*values, stream="a"):
    return [{"stream": stream, "value": value} for value in values]


def one_by_one(monitor, events):
    """The monitor after all the events, or as it was if it refuses any."""
    trial = Monitor.restore(monitor.checkpoint())
    try:
        for event in events:
            stream, at = event["stream"], event.get("at")
            if "group" in event:
                trial.assign(stream, event["group"])
            if "value" in event:
                trial.update(stream, event["value"], event.get("time"))
                at = event["time"] if "time" in event else tracker_of(trial).position(stream) - 1
                if "time" in event and at < tracker_of(trial).position(stream):
                    continue  # dropped, with its label or alarm
            if "watched" in event:
                trial.record(stream, {}, event["watched"])
            if "label" in event:
                marks = {"change": trial.mark_change, "recovery": trial.mark_recovery}
                which = "latest" if "value" in event else None  # a sample's own label
                marks.get(event["label"], trial.unmark)(stream, at, which=which)
            if "alarm" in event:
                trial.record(stream, {event["alarm"]: [at]})
            if "end" in event:
                trial.end(stream)
    except ValueError:
        return monitor
    return trial


def random_events(rng, monitor, now):
    events = []
    for _ in range(rng.randint(1, 12)):
        event = {"stream": rng.choice("abc")}
        timed, spans = monitor.settings.timed, len(monitor.detectors) == 1
        position = tracker_of(monitor).position(event["stream"]) or (now if timed else 0)
        near = max(0, int(position) + rng.randint(-5, 3))
        label = {"label": rng.choice(["change", "recovery", "withdraw"])}
        value = {"value": rng.choice([0, 0, 5, None])}
        if timed:
            value["time"] = now + rng.randint(0, 6)
        choices = [
            ({"watched": [near + 2, near + 9]} if spans else value, 30),
            (value | label, 1),
            (value | {"alarm": "pager"}, 0.5),
            (value | {"group": rng.choice("xxxy")}, 3),
            (label | {"at": near}, 3),
            ({"label": "change"}, 1),
            ({"alarm": "pager", "at": near}, 1),
            ({"end": True}, 2),
        ]
        events.append(event | rng.choices(*zip(*choices, strict=True))[0])
    return events


@pytest.mark.parametrize("detectors", [BOTH, {"pager": External()}], ids=["samples", "spans"])
@pytest.mark.parametrize("clock", [{}, {"monitor__clock": "time", "monitor__max_gap": 9}])
@pytest.mark.parametrize("broker", [False, True], ids=["request", "broker"])
def test_batches_are_whole_or_nothing_and_replay_alike(configure, detectors, clock, broker):
    config, rng, refused = configure(**clock), random.Random(5), 0
    oracle = Monitor(detectors, **asdict(config.monitor.settings()))
    for start in range(0, 60, 20):
        with opened(config, detectors) as store:
            for step in range(start, start + 20):
                parts = [
                    random_events(rng, oracle, 100 + 4 * step) for _ in range(3 if broker else 1)
                ]
                sent = [event for events in parts for event in events if "time" in event]
                for event, time in zip(sent, sorted(event["time"] for event in sent), strict=True):
                    event["time"] = time  # some are still older than the last step's
                expected = 0
                for events in parts:
                    before, oracle = oracle, one_by_one(oracle, events)
                    expected += oracle is before
                if broker:
                    messages = [decode_message(json.dumps(p).encode(), "") for p in parts]
                    outcome = commit(store, Delivery.of_messages("mqtt", messages, bool(clock)))
                else:
                    outcome = post(store, *parts[0])
                assert len(outcome.refusals) == expected, (parts, outcome)
                assert store.state.monitor.snapshot() == oracle.snapshot(), parts
                assert set(store.state.monitor.streams()) == set(oracle.streams())
                refused += expected
    assert 3 < refused < 50 * len(parts)


def test_a_refusal_never_loads_the_state_again(configure):
    with opened(configure(), BOTH) as store:
        monitor = store.state.monitor
        assert post(store, *samples(0), {"stream": "a", "value": None, "alarm": "pager"}).refusals
        assert post(store, *samples(0)).events == 1
        assert monitor.snapshot().samples == 1


@pytest.mark.parametrize(
    "last",
    [
        {"label": "change", "at": 0},
        {"label": "change", "at": 1.5},
        {"alarm": "pager", "at": 99},
        {"alarm": "high", "at": 4},
        {"watched": [0, 9]},
        {"group": "late"},
        {"value": None, "alarm": "pager"},
    ],
)
def test_a_bad_line_is_named_and_nothing_is_applied(configure, last):
    with opened(configure(monitor__history=2), BOTH) as store:
        post(store, *samples(5, 5, 5, 5, 5))
        post(store, *({"stream": "a", "label": "change", "at": at} for at in (1, 2, 3)))
        assert post(store, *samples(0), {"stream": "a"} | last).refusals[0].event == 1
        assert store.state.monitor.snapshot().samples == 5


def test_batches_written_together_are_judged_apart(configure):
    sent = [("a", "k"), ("a", "k"), ("a", None), ("b", "m"), ("c", "n"), ("b", None), ("a", "n")]
    with opened(configure(limits__streams=2)) as store:
        for expected in [1, 0, 1, 1, 0, 1, 1], [0, 0, 1, 0, 0, 1, 0]:
            batches = [
                Delivery.of_request(json.dumps(samples(0, stream=s)).encode(), False, k)
                for s, k in sent
            ]
            store.write(batches)
            assert [outcome.events for outcome in store.state.apply_entry(batches)] == expected
    with opened(configure()) as store:
        assert [store.state.tracker.position(name) for name in "abc"] == [4, 3, None]


def test_only_the_newest_keys_are_kept(configure, monkeypatch):
    monkeypatch.setattr("kmstream.daemon.store.state.MAX_MARKS", 3)
    with opened(configure()) as store:
        for key in "abcd":
            post(store, *samples(0), key=key)
    for _ in "journal", "checkpoint":
        with opened(configure()) as store:
            assert all(post(store, *samples(0), key=key).repeated for key in "bcd")
    with opened(configure()) as store:
        assert not post(store, *samples(0), key="a").repeated


def test_the_tail_is_replayed_with_the_old_detectors_and_limits(configure):
    with opened(configure(limits__streams=1), BOTH | {"low": Threshold(abs, threshold=1)}) as store:
        post(store, *samples(0, 5, 2), {"stream": "a", "alarm": "pager", "at": 0})
        assert post(store, *samples(5, stream="b")).refusals[0].reason == "limit"
    changed = HIGH | {"low": Threshold(abs, threshold=2), "new": Threshold(abs, threshold=4)}
    with opened(configure(samples__age=0), changed) as store:
        post(store, *samples(5))
    with opened(configure(samples__age=0), changed) as store:
        snapshot = store.state.monitor.snapshot()
    with opened(configure(), BOTH) as store:
        assert store.state.monitor.snapshot()["pager"].false_alarms == 1
    assert snapshot.samples == 4
    assert {name: s.false_alarms for name, s in snapshot.items()} == {"high": 2, "low": 1, "new": 1}


def test_an_unseeded_random_detector_replays_alike(configure):
    detectors, rng = {"ks": drift.KSWIN(alpha=0.3, window_size=20, stat_size=5)}, random.Random(1)
    with opened(configure(), detectors) as store:
        post(store, *samples(*(rng.random() for _ in range(150))))
        before = store.state.monitor.snapshot()
    with opened(configure(), detectors) as store:
        assert store.state.monitor.snapshot() == before
    assert before["ks"].false_alarms


def test_another_clock_is_refused(configure):
    with opened(configure()):
        pass
    with pytest.raises(ValueError, match=r"monitor\.clock is 'time', but .* 'sample'"):
        StateFolder(configure(monitor__clock="time", monitor__max_gap=5), HIGH)


def test_history_can_be_raised_and_lowered(configure):
    late = {"stream": "a", "label": "change", "at": 21}
    with opened(configure(samples__age=0, monitor__history=2)) as store:
        post(store, *samples(*[5] * 20))
    with opened(configure(samples__age=0, monitor__history=50)) as store:
        post(store, *samples(*[5] * 20))
        assert post(store, late | {"at": 0}).refusals  # what is forgotten stays so
        assert post(store, late).events == 1
    with opened(configure(samples__age=0, monitor__history=2)) as store:
        assert post(store, late | {"label": "withdraw"}).refusals
        scores = store.state.monitor.snapshot()["high"]
    assert (scores.false_alarms, scores.detections) == (21, 1)


def test_checkpoints_pass_between_the_library_and_the_daemon(configure, folder):
    monitor = Monitor(HIGH)
    monitor.update_many("a", [0, 5])
    folder.mkdir()
    monitor.save(folder / "checkpoint.db")
    with opened(configure()) as store:
        post(store, *samples(0, 5))
    with opened(configure()) as store:
        store.save_now()
        assert Monitor.load(folder / "checkpoint.db").snapshot()["high"].arl.events == 2


@pytest.fixture
def crashed(configure, folder, tmp_path):
    """One sample in the checkpoint, and two in the write-ahead log of a daemon that was killed."""
    with opened(configure()) as store:
        post(store, *samples(0))
        store.save_now()
    with opened(configure()) as store:
        post(store, *samples(0))
        post(store, *samples(0))
        files = {file: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    for file, data in files.items():
        file.write_bytes(data)
    return folder


@pytest.mark.parametrize("name", ["checkpoint.db", "journal.db", "journal.db-wal", "head"])
@pytest.mark.parametrize("damage", ["deleted", "emptied", "overwritten"])
def test_a_damaged_state_is_refused_every_time(configure, crashed, name, damage):
    file = crashed / name
    if damage == "deleted":
        file.unlink()
    elif damage == "emptied":
        file.write_bytes(b"")
    else:
        file.write_bytes(b"\xa5" * file.stat().st_size)
    for _ in range(2):
        with pytest.raises(CheckpointError, match=r"damaged|missing"):
            StateFolder(configure(), HIGH)


def test_a_changed_entry_is_refused_until_the_journal_is_discarded(configure, crashed):
    with closing(sqlite3.connect(crashed / "journal.db")) as database, database:
        database.execute("UPDATE entries SET data = zeroblob(40) WHERE number = 3")
    with pytest.raises(CheckpointError, match=r"damaged at entry 3.*--discard-journal"):
        StateFolder(configure(), HIGH)
    with opened(configure(), discard_journal=True) as store:
        post(store, *samples(0))
    with opened(configure()) as store:
        assert store.state.monitor.snapshot().samples == 2


def test_the_state_is_private_and_has_one_user(configure, folder):
    with opened(configure()) as store:
        post(store, *samples(0))
        assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()])
        for discard in (False, True):
            with pytest.raises(OSError, match="another daemon"):
                StateFolder(configure(), HIGH, discard)
