"""The run rules read straight from their wording, one sample at a time, and ways to compare."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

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


def sharing(case, incidents, changes="fault"):
    """The stream with the labels that it gets from these (start, end) too. An end may be None."""
    spans = [
        (start, end or min((at for at in case.recoveries if at > start), default=math.inf))
        for start, end in [*incidents, *((at, None) for at in case.changes)]
    ]
    lasting = [span for span in spans if changes == "fault" or span[1] < math.inf]
    ends = {*case.recoveries, *(end for _, end in spans)}
    recoveries = [at for at in ends if not any(start < at < end for start, end in lasting)]
    return replace(case, changes=[start for start, _ in spans], recoveries=recoveries)


def is_member(case, end):
    """Whether a stream that answers to a shared incident was watched before its end."""
    return any(i not in case.missing for i in range(min(case.length, end or math.inf)))


def follow_shared(members, start, **rules):
    """The one delay of a shared incident, as its length and its Run; or None if it has none.

    `members` has each one's case, with the incident among its labels, and its `levels`.
    """
    runs = [_delay_at(case, start, **rules, levels=levels) for case, levels in members]
    if not any(runs):
        return None
    if any(run.early for run in runs if run):
        return 1, Run([], start, "alarm", early=True)
    for case, levels in members:
        runs.append(_delay_after_skip(case, start, **rules, levels=levels))
    runs = [run for run in runs if run and run.samples]
    raises = {run.samples[-1] for run in runs if run.outcome == "alarm"}
    length, limit = 0, rules.get("max_delay")
    for i in range(min(run.samples[0] for run in runs), max(run.samples[-1] for run in runs) + 1):
        length += any(
            i < case.length and i not in case.missing and i not in case.instants
            for case, _ in members
        )
        if i in raises:
            return length, Run([], start, "alarm")
        if limit is not None and length > limit:
            break
    return length, Run([], start, "cut")


def _delay_at(case, start, **rules):
    return next((run for run in follow(case, **rules)[1] if run.start == start), None)


def _delay_after_skip(case, start, **rules):
    """On a stream whose skip covers the change, it is as if the change came just after the skip."""
    watched = [i for i in range(case.length) if i not in case.missing]
    skip = rules.get("skip", 0)
    after = next((i for n, i in enumerate(watched) if case.duration(watched[:n]) >= skip), None)
    if after is None or case.duration(i for i in watched if i < start) >= skip:
        return None
    if any(start < at <= after for at, _ in case.labels()):
        return None
    changes = [after if at == start else at for at in case.changes]
    run = _delay_at(replace(case, changes=changes), after, **rules | {"lead": 0})
    if run and rules.get("changes") == "shift":  # The stream is normal again by its own delay.
        own = _delay_at(case, start, **rules | {"lead": 0, "skip": 0}).samples[-1]
        settle = rules.get("settle", 0)
        kept = [
            i for i in run.samples if case.duration(j for j in watched if own < j <= i) <= settle
        ]
        if kept != run.samples:
            return Run(kept, after)
    return run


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
