"""Long runs, with streams coming and going and late labels: is memory flat, and right?

`python benchmarks/soak.py [SAMPLES]` feeds a monitor two billion samples. `soak.py daemon
[SAMPLES]` feeds a daemon a hundred million, of which it keeps 100 MB, and restarts it halfway.

The truth is R `spc`'s exact run lengths for the charts, and the delay of a change that finds a
chart at 0, which is the longest that it can be. The limit is breached by 1 sample in 370.4.
"""

import resource
import sys
import tempfile
import time
import tracemalloc
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.parquet as pq

import kmstream as km
from kmstream.daemon import Daemon
from kmstream.daemon.config import load

CHART = km.detectors.CUSUM(mean=0, std=1, side="upper")
DETECTORS = km.sweep(CHART, threshold=[4, 5, 6, 7]) | {"limit": km.detectors.Limit(3, -3)}
EXACT_ARL = 335.368, 930.887, 2553.12, 6966.223, 370.398
LONGEST_ADD = 7.383, 9.376, 11.373, 13.372, 42.895
STREAMS, TICKS, FAULT = 2000, 500, 150
BATCH = STREAMS * TICKS


class Sample(msgspec.Struct, gc=False):
    stream: str
    value: float


def batches(count):
    """Each has names and values, the streams that then end, and changes that have come to light.

    A fault leaves a chart anywhere, so the first run after it is not the textbook one. Each faulty
    stream therefore ends with its fault, and gets its label two batches later.
    """
    rng, late = np.random.default_rng(0), []
    names, positions = np.arange(STREAMS), np.zeros(STREAMS, np.int64)
    for batch in range(1, count + 1):
        values = rng.standard_normal((TICKS, STREAMS))
        values[rng.random(values.shape) < 0.01] = np.nan
        faulty = np.flatnonzero(rng.random(STREAMS) < 0.05)
        values[-FAULT:, faulty] += 1
        positions += TICKS
        late.append(np.array([names[faulty], positions[faulty] - FAULT]).T.tolist())
        due = -2 if batch < count else None
        changes = [change for each in late[:due] for change in each]
        del late[:due]
        yield names, values, names[faulty], changes
        names[faulty], positions[faulty] = names[faulty] + STREAMS, 0


def progress(monitor, count, more):
    snapshot = monitor.snapshot()
    if snapshot.samples // BATCH % max(count // 10, 1) == 0:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{snapshot.samples:>14,} samples, {snapshot.ended:>7,} streams ended:", end=" ")
        print(f"{more}, process peak {peak:.0f} MB", flush=True)


def compare(monitor):
    whole, recent = monitor.snapshot(), monitor.snapshot(recent=True)
    for name, arl, add in zip(DETECTORS, EXACT_ARL, LONGEST_ADD, strict=True):
        print(
            f"{name}: exact ARL {arl}, KM {whole[name].arl}, recent {recent[name].arl}; "
            f"ADD {whole[name].add}, at most {add}"
        )
    print(f"limit: exact time in alarm {1 / EXACT_ARL[-1]:.6f}, {whole['limit'].time_in_alarm:.6f}")


def soak_monitor(count):
    monitor = km.Monitor(DETECTORS, window=10**8)
    tracemalloc.start()
    for names, values, ended, changes in batches(count):
        monitor.update_many(np.tile(names, TICKS), values.ravel())
        monitor.end_many(ended)
        for stream, at in changes:
            monitor.mark_change(stream, at)
        progress(monitor, count, f"{tracemalloc.get_traced_memory()[0] / 2**20:.0f} MB allocated")
    compare(monitor)


def send(daemon, names, values, ended, changes):
    streams, encoder = names.astype(str).tolist(), msgspec.json.Encoder()
    for rows in np.split(values, 20):
        samples = map(Sample, streams * len(rows), rows.ravel().tolist())
        daemon.submit(encoder.encode_lines(samples))
    ends = [{"stream": name, "end": True} for name in ended]
    daemon.submit(ends + [{"stream": name, "label": "change", "at": at} for name, at in changes])


def soak_daemon(count):
    with tempfile.TemporaryDirectory(prefix=".state-", dir=Path(__file__).parent) as state:
        keys = {"state": state, "listen": "127.0.0.1:0", "samples.bytes": 10**8}
        config = load(None, keys | {"monitor.window": 10**7, "monitor.history": 1000})
        source = batches(count)
        for half in count // 2, None:
            with Daemon(config, DETECTORS) as daemon:
                for batch in islice(source, half):
                    send(daemon, *batch)
                    kept = daemon.samples.size
                    rest = sum(file.stat().st_size for file in Path(state).glob("*.db*"))
                    disk = f"{kept / 1e6:.0f} MB of samples, {rest / 1e6:.0f} MB of state"
                    progress(daemon.monitor, count, disk)
        compare(daemon.monitor)
        numbers = np.sort(pq.read_table(Path(state, "samples"), columns=["number"])["number"])
    assert np.array_equal(numbers, np.arange(numbers[0], count * BATCH))
    print(f"The last {len(numbers):,} samples are kept, each once")


if __name__ == "__main__":
    soak, samples = (soak_daemon, 1e8) if "daemon" in sys.argv else (soak_monitor, 2e9)
    samples = next((float(word) for word in sys.argv[1:] if word != "daemon"), samples)
    start = time.perf_counter()
    soak(int(samples) // BATCH)
    print(f"{time.perf_counter() - start:.0f} s, with the simulation")
