"""The run rules read straight from their wording, one sample at a time, and ways to compare."""

from collections import Counter
from dataclasses import dataclass, field

from river import base

import kmstream as km

QUIET, LOUD = 0.0, 1.0


class Level:
    """Its flag is up where its bit of the sample is set, so a test can say where alarms stand."""

    def __init__(self, bit=0):
        self.bit, self.drift_detected = bit, False

    def update(self, x):
        self.drift_detected = bool(int(x) >> self.bit & 1)


class Loud(base.DriftDetector):
    """The same as a river detector, whose every alarm is a pulse."""

    def __init__(self, bit=0):
        super().__init__()
        self.bit = bit

    def update(self, x):
        self._drift_detected = bool(int(x) >> self.bit & 1)


@dataclass
class Case:
    length: int
    alarms: list = field(default_factory=list)  # the samples after which the flag is up
    changes: list = field(default_factory=list)
    recoveries: list = field(default_factory=list)
    missing: list = field(default_factory=list)
    instants: list = field(default_factory=list)  # samples that cover no time, as after an outage
    outages: list = field(default_factory=list)  # missing samples that are outages of a time clock

    def duration(self, samples):
        return sum(i not in self.instants for i in samples)

    def samples(self):
        values = (LOUD if i in self.alarms else QUIET for i in range(self.length))
        return [None if i in self.missing else x for i, x in enumerate(values)]

    def labels(self):
        return [(at, True) for at in self.changes] + [(at, False) for at in self.recoveries]

    def excursions(self):
        """Where the flag goes up, and where it comes down again, or None."""
        found, is_up = [], False
        for i in (i for i in range(self.length) if i not in self.missing):
            if (i in self.alarms) != is_up:
                is_up = not is_up
                found.append((i, None) if is_up else (found.pop()[0], i))
        return found


@dataclass
class Run:
    samples: list  # indices
    start: int
    outcome: str = "open"  # or "alarm", "cut"
    early: bool = False


def follow(case, **rules):
    """The clean runs and the delays of one stream."""
    return follow_all(case, **rules)[:2]


def follow_all(
    case, changes="fault", runs="all", max_delay=None, settle=0, lead=0, skip=0, levels=False
):
    """Those, and the normal samples that came under a standing alarm.

    `levels` says whether alarms stand. If only some do, it has the samples after which one does.
    """
    standing = case.alarms if levels is True else levels or ()
    cleans, delays, stood, found_early = [], [], [], set()
    clean, delay, changed, settling, is_up = None, None, False, 0, False
    for i in range(case.length):
        if i in case.recoveries and changed:
            if delay:
                delay.outcome = "cut"
            delay, changed, settling = None, False, settle
        if i in case.changes:
            for run in filter(None, [clean, delay]):
                run.outcome = "cut"
            clean, delay, changed = None, None, True
            if i not in found_early:
                delay = Run([], i)
                if skip <= 0:
                    delays.append(delay)
            elif changes == "shift":
                changed, settling = False, settle
        if i in case.missing:
            continue
        for run in delays:  # A fault that came and went in an outage is missed at once.
            if not run.samples and run.outcome == "cut" and run.start in case.outages:
                run.samples.append(run.start)
        was_up, is_up = is_up, i in standing
        span = case.duration([i])
        alarm, skipped, skip = i in case.alarms and not was_up, skip > 0, skip - span
        coming = min((at for at in case.changes if i < at <= i + lead), default=None)
        if delay:
            delay.samples.append(i)
            if alarm or (max_delay is not None and case.duration(delay.samples) > max_delay):
                delay.outcome, delay = "alarm" if alarm else "cut", None
                if changes == "shift":
                    changed, settling = False, settle
        elif changed:
            pass
        elif settling or skipped:
            settling = max(settling - span, 0)
        elif coming is not None:
            if clean:
                clean.outcome, clean = "cut", None
            if alarm and coming not in found_early:
                found_early.add(coming)
                delays.append(Run([i], coming, "alarm", early=True))
        elif was_up:
            stood.append(i)
        else:
            if not clean:
                cleans.append(clean := Run([], i))
            clean.samples.append(i)
            if alarm:
                clean.outcome, clean = "alarm", None
        if alarm and runs == "first":
            break
    return cleans, [run for run in delays if run.samples], stood


def expected(cases, **rules):
    """Counters of (duration, event), for clean runs and for delays."""
    clean, delays = Counter(), Counter()
    for case in cases:
        for counter, runs, less in zip((clean, delays), follow(case, **rules), (0, 1), strict=True):
            counter.update((len(run.samples) - less, run.outcome == "alarm") for run in runs)
    return dict(clean), dict(delays)


def expected_extras(cases, **rules):
    """The share of normal time in alarm, and the number of early detections."""
    followed = [follow_all(case, **rules) for case in cases]
    clean = sum(len(run.samples) for runs, _, _ in followed for run in runs)
    stood = sum(len(samples) for _, _, samples in followed)
    early = sum(run.early for _, delays, _ in followed for run in delays)
    return stood / (stood + clean) if stood + clean else None, early


def counted(scores):
    """The same as `expected` from a detector's scores. In a recent window, entries are negative."""

    def table(counts):
        rows = zip(counts.durations.tolist(), counts.events, counts.net, strict=True)
        cells = (((d, event), n) for d, *ns in rows for event, n in zip((1, 0), ns, strict=True))
        return {cell: int(n) for cell, n in cells if n}

    return table(scores.clean.counts), table(scores.delays.counts)


def mark(monitor, stream, at, change):
    (monitor.mark_change if change else monitor.mark_recovery)(stream, at)


def monitor_of(cases, levels=False, **rules):
    monitor = km.Monitor({"d": Level() if levels else Loud()}, **rules)
    for stream, case in enumerate(cases):
        for at, change in case.labels():
            mark(monitor, stream, at, change)
        monitor.update_many(stream, case.samples())
    return monitor
