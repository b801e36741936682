"""How often comparisons and hints are wrong: the last figures of docs/methods.md. Seeded."""

import numpy as np

import kmstream as km
from benchmarks.accuracy import table
from benchmarks.advice import LENGTH, STREAMS, autocorrelated, bursty, unequal, watch, white
from benchmarks.truth import covers
from kmstream.advice import hints
from kmstream.detectors import CUSUM, EWMA

DIFFERENCES = "undetected", "delay", "detected", "false_alarm_rate"


def coverage(pair, signal, streams, fault, fleets, length=1000):
    """`pair` has templates, or a CUSUM's thresholds. The truth is the mean over all the fleets."""
    charts = [
        CUSUM(mean=0, std=1, side="upper", threshold=detector)
        if np.isscalar(detector)
        else detector
        for detector in pair
    ]
    rng, found = np.random.default_rng(16), []
    for _ in range(fleets):
        values, at = signal(rng, (streams, length)), rng.integers(100, length - fault, streams)
        monitor = watch(dict(zip("ab", charts, strict=True)), values, at, fault, 1)
        found.append(km.compare(*monitor.snapshot().values(), deadline=fault))
    row = {}
    for name in DIFFERENCES:
        known = [difference for comparison in found if (difference := getattr(comparison, name)).ci]
        if (
            name != "detected"
            or np.mean([abs(difference.mean) for difference in known]) * streams >= 2
        ):
            row[name] = covers(
                [difference.ci for difference in known],
                np.mean([difference.mean for difference in known]),
            )
    return row


def false_hints(detector, signal, fleets, starts=(200, 3000)):
    rng, hinted = np.random.default_rng(17), 0
    for _ in range(fleets):
        values, at = signal(rng, (STREAMS, LENGTH)), rng.integers(*starts, STREAMS, endpoint=True)
        hinted += bool(hints(watch({"it": detector}, values, at, 300).snapshot()["it"]))
    return {"hints": hinted / fleets}


def main():
    ewma = EWMA(mean=0, std=1, side="upper", threshold=2.7)
    cases = {
        "CUSUM 4 and 5, 20, 100": ((4, 5), white, 20, 100),
        "CUSUM 4 and 5, 100, 100": ((4, 5), white, 100, 100),
        "CUSUM 4 and 8, 20, 100": ((4, 8), white, 20, 100),
        "CUSUM 4 and 8, 20, 15": ((4, 8), white, 20, 15),
        "CUSUM 4 and 5, 100, 10": ((4, 5), white, 100, 10),
        "CUSUM and EWMA, 20, 100": ((4, ewma), white, 20, 100),
        "CUSUM and EWMA, 100, 15": ((4, ewma), white, 100, 15),
        "CUSUM 10 and 30, autocorrelated, 50, 100": ((10, 30), autocorrelated, 50, 100),
        "CUSUM 4 and 8, bursty, 50, 15": ((4, 8), bursty, 50, 15),
        "CUSUM 4 and 4.2, 20, 100": ((4, 4.2), white, 20, 100),
    }
    blank = dict.fromkeys(DIFFERENCES, "-")
    table("Pair, changes, fault", ((k, blank | coverage(*case, 1000)) for k, case in cases.items()))
    cusum, beyond = CUSUM(mean=0, std=1, threshold=6), km.Threshold(abs, 3)
    cases = {
        "CUSUM, white": (cusum, white),
        "CUSUM, autocorrelated": (CUSUM(mean=0, std=1, threshold=60), autocorrelated),
        "CUSUM, bursty": (cusum, bursty),
        "CUSUM, unequal streams": (cusum, unequal),
        "Every sample beyond 3, autocorrelated": (beyond, autocorrelated),
        "Timer": (EWMA(threshold=1e-6, warmup=700), white),
    }
    table("Unrelated labels", ((title, false_hints(*case, 200)) for title, case in cases.items()))


if __name__ == "__main__":
    main()
