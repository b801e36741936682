"""Every call of a monitor, on both clocks, on awkward shapes of input, at three sizes.

A cost that rises down a shape's rows is one that grows faster than the job. The peer is a bare
loop over four of river's detectors, or for vectors four of `Threshold`; the floor for saving is
writing and syncing as many bytes.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from river import drift
from timing import show

import kmstream as km
from kmstream.monitor import tracker_of

RNG = np.random.default_rng(8)
SINGLES = 20_000  # samples that are timed one at a time
BATCH = 50_000


def charts(**settings):
    thresholds = settings.pop("threshold", [12, 20, 30, 45])
    kinds = km.detectors.PageHinkley, drift.PageHinkley
    return [km.sweep(kind(**settings), threshold=thresholds) for kind in kinds]


def norms():
    sweep = {str(limit): km.Threshold(np.linalg.norm, limit) for limit in (9.5, 10, 10.5, 11)}
    return km.sweep(km.detectors.Window(cost="l1"), threshold=[90, 100, 110, 120]), sweep


def fleet(count):
    return RNG.integers(0, 500, count), RNG.standard_t(5, count)


def with_gaps(count):
    streams, values = fleet(count)
    return streams, np.where(RNG.random(count) < 0.1, np.nan, values)


SHAPES = {
    "500 streams": (fleet, charts(), 10**7),
    "3 long streams": (lambda n: (np.arange(n) % 3, RNG.laplace(size=n)), charts(), 10**7),
    "streams of 10": (
        lambda n: (np.arange(n) // 10, RNG.normal(size=n)),
        charts(min_instances=2),
        10**7,
    ),
    "always fires": (
        fleet,
        charts(min_instances=0, delta=0, threshold=[0, 1e-9, 2e-9, 3e-9]),
        10**7,
    ),
    "10% missing": (with_gaps, charts(), 10**7),
    "vectors of 64": (lambda n: (np.arange(n) % 20, RNG.normal(size=(n, 64))), norms(), 10**6),
}


def timed(run, *arguments):
    start = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - start


def write_and_sync(path, size):
    with path.open("wb") as file:
        file.write(bytes(size))
        os.fsync(file)


def measure(streams, values, detectors, rules, path):
    ours, peers = detectors
    times = 1.7e9 + np.cumsum(RNG.exponential(1e-3, len(values))) if rules else None
    few = [
        column[:SINGLES].tolist()
        for column in (streams, values, streams * 0 if times is None else times)
    ]
    few[1] = list(values[:SINGLES]) if values.ndim == 2 else few[1]
    few[2] = few[2] if rules else [None] * SINGLES
    monitor, single = km.Monitor(ours, **rules), km.Monitor(ours, **rules)
    wrapped = km.Monitored(next(iter(peers.values())).clone(), **rules)
    bare = [peer.clone() for peer in peers.values()]

    def in_bulk():
        for part in (slice(start, start + BATCH) for start in range(0, len(values), BATCH)):
            monitor.update_many(streams[part], values[part], None if times is None else times[part])

    def label_late():
        for stream in late:
            at = max(tracker_of(monitor).position(stream) - (0.003 if rules else 3), 0)
            monitor.mark_change(stream, at)
            monitor.unmark(stream, at)

    late = RNG.choice(streams, 200).tolist()
    costs = {
        "peer": timed(
            lambda: [peer.update(x) or peer.drift_detected for x in few[1] for peer in bare]
        )
        / SINGLES,
        "wrapper": timed(lambda: list(map(wrapped.update, *few[1:]))) / SINGLES,
        "update": timed(lambda: list(map(single.update, *few))) / SINGLES,
        "update_many": timed(in_bulk) / len(values),
        "snapshot": timed(lambda: monitor.snapshot().rows()),
        "late label": timed(label_late) / 400,
        "save": timed(monitor.save, path),
        "load": timed(km.Monitor.load, path),
    }
    return costs | {"disk floor": timed(write_and_sync, path, path.stat().st_size)}


def main(path):
    clocks = {"sample": {}, "time": {"clock": "time", "max_gap": 60}}
    for make, detectors, _ in SHAPES.values():
        for rules in clocks.values():
            names = measure(*make(SINGLES), detectors, rules, path)
    print(f"{'shape':<16}{'clock':<7}{'samples':>11}", *(f"{name:>11}" for name in names))
    for shape, (make, detectors, most) in SHAPES.items():
        for clock, rules in clocks.items():
            for count in max(most // 100, SINGLES), most // 10, most:
                costs = measure(*make(count), detectors, rules, path).values()
                print(
                    f"{shape:<16}{clock:<7}{count:>11,}",
                    *(f"{show(cost):>11}" for cost in costs),
                    flush=True,
                )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "monitor.db")
