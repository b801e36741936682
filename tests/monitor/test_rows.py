import numpy as np

import kmstream as km
from kmstream.monitor import Batch, Edit, tracker_of
from kmstream.monitor.rows import RowCache


def test_a_large_fleet_keeps_its_streams_apart_as_rows_change_hands():
    rng, counts = np.random.default_rng(0), {}
    monitor = km.Monitor({"chart": km.detectors.CUSUM()}, history=300)
    for turn in range(30):  # the fleet outgrows the cache, and ended streams' rows are used again
        names = [f"pump-{n}" for n in rng.integers(12_000 + 500 * turn, size=10_000)]
        for _ in range(2):  # the second finds every stream open
            monitor.apply(Batch(names, np.zeros(len(names))))
        for name in names:
            counts[name] = counts.get(name, 0) + 2
        ended, idle = set(names[:400]), set(names[400:500]) - set(names[:400])
        edits = [Edit("end", name) for name in ended] + [Edit("idle", name) for name in idle]
        monitor.apply(Batch(edits=edits))
        for name in ended:
            del counts[name]
    assert {
        name: tracker_of(monitor).position(name) for name in monitor.streams()
    }.items() <= counts.items()
    assert tracker_of(monitor).stream_count > 20_000


def test_a_stream_that_has_ended_or_gone_idle_is_opened_again():
    monitor = km.Monitor({"chart": km.detectors.CUSUM()})
    batch = Batch([f"pump-{n}" for n in range(10_000)], np.zeros(10_000))
    for verb, position in ("end", 1), ("idle", 4):
        monitor.apply(batch), monitor.apply(batch)
        monitor.apply(Batch(edits=[Edit(verb, "pump-7")]))
        monitor.apply(batch)
        assert tracker_of(monitor).position("pump-7") == position


def test_numbers_with_one_hash_are_two_streams():
    monitor = km.Monitor({"chart": km.detectors.CUSUM()})
    for first in -1, -1, -2, -2, -2:  # Python gives both the hash -2
        monitor.apply(Batch([first, *range(10_000)], np.zeros(10_001)))
    assert (tracker_of(monitor).position(-1), tracker_of(monitor).position(-2)) == (2, 3)


def test_a_number_is_not_the_text_that_has_it_for_a_hash():
    monitor, names = km.Monitor({"chart": km.detectors.CUSUM()}), [f"s{n}" for n in range(10_000)]
    name = next(name for name in names if hash(hash(name)) == hash(name))
    for batch in names, names, names, [hash(name), *names]:
        monitor.apply(Batch(batch, np.zeros(len(batch))))
    assert (tracker_of(monitor).position(name), tracker_of(monitor).position(hash(name))) == (4, 1)


def test_texts_are_told_apart_though_all_have_one_hash(monkeypatch):
    monkeypatch.setattr("kmstream.monitor.rows.hash", lambda _: 7, raising=False)
    names = ["", "a", "ab", "abc", "b", "é", "e", "a\0", "a\0b", "\ud800", "7", 7]
    rng, cache = np.random.default_rng(0), RowCache(1000)
    rows = {name: row for row, name in enumerate(names)}
    for _ in range(300):
        batch = [names[index] for index in rng.integers(len(names), size=3)]
        answer = cache.rows(batch, lambda asked: np.array([rows[name] for name in asked]))
        assert answer.tolist() == [rows[name] for name in batch]
        if rng.random() < 0.2:  # two streams end, and start again in each other's rows
            one, other, _ = batch
            cache.forget(rows[one]), cache.forget(rows[other])
            rows[one], rows[other] = rows[other], rows[one]
