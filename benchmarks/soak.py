"""Two billion samples, with streams coming and going and late labels: is memory flat, and right?

The truth is R `spc`'s exact run lengths for these charts, and the delay of a change that finds the
chart at 0, which is the longest that it can be.
"""

import resource
import sys
import time
import tracemalloc

import numpy as np

import kmstream as km

EXACT_ARL = {4: 335.368, 5: 930.887, 6: 2553.12, 7: 6966.223}
LONGEST_ADD = {4: 7.383, 5: 9.376, 6: 11.373, 7: 13.372}
STREAMS, TICKS, FAULT = 2000, 500, 150


def soak(samples):
    rng = np.random.default_rng(0)
    chart = km.detectors.CUSUM(mean=0, std=1, side="upper")
    # A fault leaves the chart anywhere, so the first run after it is not the textbook one. Each
    # faulty stream therefore ends with its fault, and gets its label two batches later.
    monitor = km.Monitor(km.sweep(chart, threshold=list(EXACT_ARL)), window=10**8)
    names, positions = np.arange(STREAMS), np.zeros(STREAMS, np.int64)
    late, start, batches = [], time.perf_counter(), samples // (STREAMS * TICKS)
    tracemalloc.start()
    for batch in range(1, batches + 1):
        values = rng.standard_normal((TICKS, STREAMS))
        values[rng.random(values.shape) < 0.01] = np.nan
        faulty = np.flatnonzero(rng.random(STREAMS) < 0.05)
        values[-FAULT:, faulty] += 1
        monitor.update_many(np.tile(names, TICKS), values.ravel())
        positions += TICKS
        late.append((names[faulty], positions[faulty] - FAULT))
        monitor.end_many(names[faulty])
        names[faulty], positions[faulty] = names[faulty] + STREAMS, 0
        while len(late) > (2 if batch < batches else 0):
            for stream, at in zip(*late.pop(0), strict=True):
                monitor.mark_change(stream, at)
        snapshot = monitor.snapshot()
        if batch % max(batches // 10, 1) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            held = tracemalloc.get_traced_memory()[0] / 2**20
            print(f"{snapshot.samples:>14,} samples, {snapshot.ended:>7,} streams ended:", end=" ")
            print(f"{held:.0f} MB allocated, process peak {peak:.0f} MB", flush=True)
    print(f"{time.perf_counter() - start:.0f} s, with simulation and tracing")
    recent = monitor.snapshot(recent=True)
    for threshold, name in zip(EXACT_ARL, snapshot, strict=True):
        print(
            f"{name}: exact ARL {EXACT_ARL[threshold]}, KM {snapshot[name].arl}, "
            f"recent {recent[name].arl}; ADD {snapshot[name].add}, at most {LONGEST_ADD[threshold]}"
        )


if __name__ == "__main__":
    soak(int(float(sys.argv[1])) if len(sys.argv) > 1 else 2 * 10**9)
