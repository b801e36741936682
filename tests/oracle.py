"""The run rules read straight from their wording, one sample at a time, and ways to compare."""

from collections import Counter
from dataclasses import dataclass, field

import kmstream as km

QUIET, LOUD = 0.0, 1.0


class Loud:
    """Alarms where its bit of the sample is set, so that a test can say where the alarms are."""

    def __init__(self, bit=0):
        self.bit, self.drift_detected = bit, False

    def update(self, x):
        self.drift_detected = bool(int(x) >> self.bit & 1)


@dataclass
class Case:
    length: int
    alarms: list = field(default_factory=list)
    changes: list = field(default_factory=list)
    recoveries: list = field(default_factory=list)
    missing: list = field(default_factory=list)

    def samples(self):
        values = (LOUD if i in self.alarms else QUIET for i in range(self.length))
        return [None if i in self.missing else x for i, x in enumerate(values)]

    def labels(self):
        return [(at, True) for at in self.changes] + [(at, False) for at in self.recoveries]


@dataclass
class Run:
    samples: list  # indices
    start: int
    outcome: str = "open"  # or "alarm", "cut"


def follow(case, changes="fault", runs="all", max_delay=None, settle=0):
    """The clean runs and the delays of one stream."""
    cleans, delays = [Run([], 0)], []
    clean, delay, changed, settling = cleans[0], None, False, 0
    for i in range(case.length):
        if i in case.recoveries and changed:
            if delay:
                delay.outcome = "cut"
            delay, changed, settling = None, False, settle
        if i in case.changes:
            for run in filter(None, [clean, delay]):
                run.outcome = "cut"
            clean, delay, changed = None, Run([], i), True
            delays.append(delay)
        if i in case.missing:
            continue
        alarm = i in case.alarms
        if delay:
            delay.samples.append(i)
            if alarm or len(delay.samples) - 1 == max_delay:
                delay.outcome, delay = "alarm" if alarm else "cut", None
                if changes == "shift":
                    changed, settling = False, settle
        elif changed:
            pass
        elif settling:
            settling -= 1
        else:
            if not clean:
                cleans.append(clean := Run([], i))
            clean.samples.append(i)
            if alarm:
                clean.outcome, clean = "alarm", None
        if alarm and runs == "first":
            break
    return [run for run in cleans if run.samples], [run for run in delays if run.samples]


def expected(cases, **rules):
    """Counters of (duration, event), for clean runs and for delays."""
    clean, delays = Counter(), Counter()
    for case in cases:
        for counter, runs, less in zip((clean, delays), follow(case, **rules), (0, 1), strict=True):
            counter.update((len(run.samples) - less, run.outcome == "alarm") for run in runs)
    return dict(clean), dict(delays)


def counted(scores):
    """The same from a detector's scores. In a recent window, entries are negative."""

    def table(counts):
        rows = zip(counts.durations.tolist(), counts.events, counts.net, strict=True)
        cells = (((d, event), n) for d, *ns in rows for event, n in zip((1, 0), ns, strict=True))
        return {cell: int(n) for cell, n in cells if n}

    return table(scores.clean.counts), table(scores.delays.counts)


def mark(monitor, stream, at, change):
    (monitor.mark_change if change else monitor.mark_recovery)(stream, at)


def monitor_of(cases, **rules):
    monitor = km.Monitor({"d": Loud()}, **rules)
    for stream, case in enumerate(cases):
        for at, change in case.labels():
            mark(monitor, stream, at, change)
        monitor.update_many(stream, case.samples())
    return monitor
