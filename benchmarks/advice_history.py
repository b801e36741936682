"""How often comparisons and hints are wrong: the last figures of docs/methods.md. Seeded.

python -m benchmarks.advice_history [together]
"""

import sys
from typing import NamedTuple

import numpy as np

import kmstream as km
from benchmarks.accuracy import table
from benchmarks.advice import LENGTH, STREAMS, autocorrelated, bursty, unequal, watch, white
from benchmarks.truth import covers
from kmstream.advice import hints
from kmstream.detectors import CUSUM, EWMA

DIFFERENCES = "undetected", "delay", "detected", "false_alarm_rate"
DAY, FAULT = 86_400, 3600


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


class Fleet(NamedTuple):
    """Logs of alarms on the time clock, whose true delay and ARL are known."""

    faults: int = 5  # on each stream
    common: bool = True  # whether the streams have their faults at the same times
    alike: float = 1.0  # the correlation of the logarithms of one fault's delays
    false_alarms: float = 3  # the mean on each stream
    twitch: float = 0.0  # the share of the streams that raise at a twitch; 0 for separate alarms
    streams: int = 20
    slot: float = 6 * DAY  # each has one fault on each stream

    def feed(self, monitor, rng, habits, since=0):
        """A habit is a mean delay, and a factor on the false alarms."""
        shape, length = (self.streams, self.faults), self.faults * self.slot
        offsets = rng.uniform(0, self.slot - 2 * FAULT, self.faults if self.common else shape)
        starts = np.broadcast_to(since + self.slot * np.arange(self.faults) + offsets, shape)
        logs = {}
        for name, (delay, noise) in habits.items():
            shared, own = rng.normal(size=self.faults), rng.normal(size=shape)
            hardness = np.sqrt(self.alike) * shared + np.sqrt(1 - self.alike) * own
            detections = starts + delay * np.exp(hardness / 2 - 1 / 8)
            false = self._false_alarms(rng, noise * self.false_alarms, since, length)
            logs[name] = [
                np.append(times[~is_in_fault(times, onsets)], caught)
                for times, onsets, caught in zip(false, starts, detections, strict=True)
            ]
        for stream, onsets in enumerate(starts):
            monitor.mark_many(stream, onsets)
            monitor.mark_many(stream, onsets + FAULT, False)
            alarms = {name: np.sort(log[stream]) for name, log in logs.items()}
            monitor.record(stream, alarms, watched=(since, since + length))
        return monitor

    def _false_alarms(self, rng, mean, since, length):
        def moments(count):
            return rng.uniform(since, since + length - 300, rng.poisson(count))

        if not self.twitch:
            return [moments(mean) for _ in range(self.streams)]
        twitches = moments(mean / self.twitch)
        raised = rng.random((self.streams, len(twitches))) < self.twitch
        return [twitches[row] + rng.uniform(0, 300, row.sum()) for row in raised]


def is_in_fault(times, onsets):
    since = times[:, None] - onsets
    return ((since >= 0) & (since < FAULT)).any(axis=1)


def logs_of(names):
    return km.Monitor(dict.fromkeys(names, km.External()), clock="time", max_gap=DAY)


def common_faults(fleet, fleets):
    """How often each interval covers the truth, and if the streams were taken as separate."""
    rng, found = np.random.default_rng(20), []
    for _ in range(fleets):
        habits = {"a": (300, 1), "b": (400, 1)}
        a, b = fleet.feed(logs_of(habits), rng, habits).snapshot().values()
        differences = km.compare(a, b, deadline=FAULT).undetected
        found.append((a.delays.estimate().ci, a.add.ci, a.undetected(FAULT).ci, differences.ci))
    separate, add, undetected, difference = zip(*found, strict=True)
    return {
        "ADD, as if separate": covers(separate, 300),
        "ADD": covers(add, 300),
        "times as wide": f"{np.median(np.diff(add) / np.diff(separate)):.2f}",
        "undetected": covers(undetected, 300),
        "difference": covers(difference, -100),
    }


def twitches(fleet, fleets):
    """How often the ARL's floor holds, from the counts alone and with the history."""
    rng, found, arl = np.random.default_rng(21), [], fleet.faults * fleet.slot / fleet.false_alarms
    for _ in range(fleets):
        habits = {"a": (300, 1), "b": (300, 2)}
        a, b = fleet.feed(logs_of(habits), rng, habits).snapshot().values()
        low, high = km.compare(a, b).false_alarm_rate.ci
        floors = a.arl_floor, a.with_twitching().arl_floor
        found.append((*np.less_equal(floors, arl), floors[1] < floors[0], low <= -1 / arl <= high))
    columns = "floor, from counts", "floor, with history", "lowered", "difference"
    return dict(zip(columns, np.mean(found, axis=0).tolist(), strict=True))


def together(fleets=200):
    cases = {
        "5 common faults, delays alike": Fleet(),
        "5 common faults, delays half alike": Fleet(alike=0.5),
        "20 common faults, delays alike": Fleet(faults=20),
        "5 common faults, delays unrelated": Fleet(alike=0),
        "5 separate faults each": Fleet(common=False, alike=0),
        "20 separate faults each, one in 6 hours": Fleet(20, False, 0, slot=DAY / 4),
    }
    table("20 streams", ((title, common_faults(case, fleets)) for title, case in cases.items()))
    cases = {
        "3 twitches of all": Fleet(twitch=1),
        "10 twitches of all": Fleet(false_alarms=10, twitch=1),
        "10 twitches of 30%": Fleet(twitch=0.3),
        "100 twitches of 30%": Fleet(false_alarms=30, twitch=0.3),
        "3 separate false alarms each": Fleet(),
    }
    table("20 streams", ((title, twitches(case, fleets)) for title, case in cases.items()))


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
    if sys.argv[1:] != ["together"]:
        main()
    together()
