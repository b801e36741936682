"""One detector's scores. They hold counts, so they add; each estimate is made when first read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from types import MappingProxyType

import numpy as np

from kmstream import formatting, survival
from kmstream.monitor import table
from kmstream.monitor.ladders import ALONE, Rung
from kmstream.monitor.tracer import Tracer
from kmstream.monitor.wire import PlainRuns, PlainScores
from kmstream.runs.clock import Length, parse_length
from kmstream.runs.outcomes import ALARMED, CUT, ENDED, NO_RUNS, OPEN, Outcomes
from kmstream.runs.trace import Trace
from kmstream.survival import Estimate, Interval, RiskSet


@dataclass(frozen=True, repr=False)
class Scores:
    """Durations are in `unit`: samples or seconds."""

    unit: str
    _clean: Outcomes
    _delays: Mapping[str | None, Outcomes]  # by kind of change
    _unchanged: tuple[int, int]  # false alarms in streams with no change; samples or µs
    pending_alarms: int = 0  # held back by `label_delay`
    failures: int = 0  # how often the detector raised
    error: str | None = field(default=None, compare=False)  # what it last raised
    _standing: Outcomes = field(default_factory=lambda: NO_RUNS, kw_only=True)  # normal time
    early: int = field(default=0, kw_only=True)  # detections that came in the `lead`
    # Edits that came after the detector had forgotten its alarms there. Batches count as one.
    too_late: int = field(default=0, compare=False, kw_only=True)
    # These come from the snapshot that hands the scores out.
    rung: Rung = field(default=ALONE, compare=False, kw_only=True)
    warmup: int = field(default=0, compare=False, kw_only=True)  # in samples
    lead: float = field(default=0, compare=False, kw_only=True)
    settle: float = field(default=0, compare=False, kw_only=True)
    step: float = field(default=1, compare=False, kw_only=True)  # from one sample to the next
    tracer: Tracer | None = field(default=None, compare=False, kw_only=True)

    @cached_property
    def arl(self) -> Estimate:
        """KM-ARL: the mean run until a false alarm."""
        return survival.arl(self.clean)

    @cached_property
    def cautious_arl(self) -> Interval:
        """The whole ARL as advice takes it, also while `arl` is only a lower bound.

        The lower limit allows for the number of ladders in the snapshot.
        """
        return survival.cautious_arl(self.clean, self.rung.alpha)

    @property
    def arl_limits(self) -> tuple[float, float] | None:
        return self.cautious_arl.ci

    @property
    def arl_floor(self) -> float | None:
        return self.arl_limits[0] if self.arl_limits else None

    @property
    def arl_ceiling(self) -> float | None:
        """Infinite with no false alarm."""
        return self.arl_limits[1] if self.arl_limits else None

    @property
    def arl_constant_hazard(self) -> bool | None:
        """False if the data plainly contradict the extrapolation."""
        return self.arl.extrapolated.constant_hazard if self.arl.extrapolated.ci else None

    @cached_property
    def add(self) -> Estimate:
        """KM-ADD: the mean delay from a change to its alarm."""
        return self._delay(self._all_delays)

    @cached_property
    def mtbfa(self) -> Interval:
        """Clean time watched, divided by false alarms."""
        return survival.mtbfa(self.clean)

    @cached_property
    def pfa(self) -> float | None:
        """The chance that a run ends in a false alarm before a change comes."""
        counts = self._clean.counts
        return survival.pfa(self._clean.durations, counts[ALARMED], counts[OPEN], counts[CUT])

    @property
    def kinds(self) -> Mapping[str, Estimate]:
        """The ADD of each named kind of change."""
        named = sorted(kind for kind in self._delays if kind is not None)
        return MappingProxyType({kind: self._delay(self._delays[kind]) for kind in named})

    def of_kind(self, kind: str) -> "Scores":
        """With only that kind's changes."""
        return replace(self, _delays={kind: self._delays.get(kind, NO_RUNS)}, tracer=None)

    @property
    def clean(self) -> RiskSet:
        return _risk_set(self._clean)

    @property
    def delays(self) -> RiskSet:
        return _risk_set(self._all_delays)

    @property
    def false_alarms(self) -> int:
        return int(self._clean.counts[ALARMED].sum())

    @property
    def detections(self) -> int:
        return int(self._all_delays.counts[ALARMED].sum())

    @property
    def misses(self) -> int:
        """Changes that a recovery, another change, `max_delay` or the end found undetected."""
        return int(self._all_delays.counts[[CUT, ENDED]].sum())

    @property
    def time_in_alarm(self) -> float | None:
        """The share of normal time for which an alarm stood."""
        stood, clean = self._standing.length, self._clean.length
        return min(max(stood / (stood + clean), 0), 1) if stood + clean > 0 else None

    @property
    def lb_arl(self) -> float | None:
        """The mean false-alarm time in streams without a change. None in a recent window."""
        count, total = self._unchanged
        return total / count / (1e6 if self.unit == "seconds" else 1) if count else None

    @property
    def naive_arl(self) -> float | None:
        """The mean false-alarm time in all streams."""
        return _mean_of_events(self._clean)

    @property
    def lb_add(self) -> float | None:
        """The mean delay of the detected changes."""
        return _mean_of_events(self._all_delays)

    def detected_within(self, deadline: Length) -> float | None:
        """The share of changes detected with at most this delay; None if the data stop short.

        A change that was over undetected counts against it. One that is still open, or whose
        stream ended, is censored.
        """
        limit = self.length(deadline)
        durations, counts = self._all_delays.durations, self._all_delays.counts
        censored = counts[OPEN] + counts[ENDED]
        if not len(durations) or (limit > durations[-1] and censored[-1] > 0):
            return None
        early = counts[ALARMED] * (durations <= limit)
        return survival.pfa(durations, early, censored, counts[CUT] + counts[ALARMED] - early)

    def undetected(self, horizon: Length) -> Interval:
        """The mean time for which a change goes undetected, counted up to `horizon`.

        It is the area above `detected_within`, so a change that was over undetected costs it all.
        """
        durations, counts = self._all_delays.durations, self._all_delays.counts
        ends = counts[ALARMED], counts[OPEN] + counts[ENDED], counts[CUT]
        return survival.undetected(durations, *ends, self.length(horizon))

    @cached_property
    def luck(self) -> float:
        """A p-value for the detections, had the alarms ignored the changes. See `advice.assess`."""
        runs = self.clean.counts, self._clean.counts[CUT], self.delays.counts
        margin, warmup = self.lead + self.step, self.warmup * self.step
        return survival.luck(*runs, self.cautious_arl.mean, margin, warmup)

    def trace(self) -> Trace:
        """The history behind these scores, as it is now; see `Monitor.trace`."""
        if self.tracer is None:
            raise ValueError(
                "these scores have no history: take them from an evaluation, or from a monitor's "
                "own snapshot for all its streams and all time"
            )
        return self.tracer.read(self.tracer.name)

    def remembering(self) -> "Scores":
        """These scores, reading their history only once however often it is asked for."""
        tracer = self.tracer
        return replace(self, tracer=tracer and Tracer(cache(tracer.read), tracer.name))

    def length(self, given: Length) -> float:
        """A number, a timedelta or text such as "30d", in `unit`."""
        return parse_length(given, "time" if self.unit == "seconds" else "sample")

    def arl_dependence(self, tau: float) -> tuple[float, float] | None:
        """The ARL's range if censoring depends on alarms by this Kendall's tau."""
        return survival.dependence_range(self.clean, tau)

    def add_dependence(self, tau: float) -> tuple[float, float] | None:
        return survival.dependence_range(self.delays, tau)

    def row(self) -> dict[str, str | float | None]:
        """The scores as one flat row for a data frame."""
        return {"unit": self.unit, **table.flat_scores(self)}

    @staticmethod
    def total(parts: Sequence["Scores"]) -> "Scores":
        """The scores of all these runs together."""
        if len(parts) == 1:
            return parts[0]
        if len({(type(part), part.unit) for part in parts}) > 1 or type(parts[0]) is not Scores:
            raise ValueError("scores add only in one unit, and not in the paper's convention")
        kinds = dict.fromkeys(kind for part in parts for kind in part._delays)
        delays = {k: Outcomes.total(p._delays.get(k, NO_RUNS) for p in parts) for k in kinds}
        return Scores(
            parts[0].unit,
            Outcomes.total(part._clean for part in parts),
            delays,
            (sum(part._unchanged[0] for part in parts), sum(part._unchanged[1] for part in parts)),
            sum(part.pending_alarms for part in parts),
            sum(part.failures for part in parts),
            next((part.error for part in parts if part.error), None),
            _standing=Outcomes.total(part._standing for part in parts),
            early=sum(part.early for part in parts),
            too_late=sum(part.too_late for part in parts),
            warmup=parts[0].warmup,
            lead=parts[0].lead,
            step=parts[0].step,
        )

    def to_plain(self) -> PlainScores:
        delays = [(kind, PlainRuns.of(table)) for kind, table in self._delays.items()]
        counts = self._unchanged, self.pending_alarms, self.failures, self.error
        standing = PlainRuns.of(self._standing)
        return PlainScores(
            PlainRuns.of(self._clean), delays, *counts, standing, self.early, self.too_late
        )

    @staticmethod
    def from_plain(it: PlainScores, unit: str, has_entries: bool) -> "Scores":
        return Scores(
            unit,
            it.clean.table(has_entries),
            {kind: runs.table(has_entries) for kind, runs in it.delays},
            *(it.unchanged, it.pending_alarms, it.failures, it.error),
            _standing=it.standing.table(has_entries),
            early=it.early,
            too_late=it.too_late,
        )

    def __add__(self, other: "Scores") -> "Scores":
        return Scores.total([self, other]) if isinstance(other, Scores) else NotImplemented

    def __repr__(self) -> str:
        return formatting.text_table(table.by_score(self, self.kinds, self.unit, self.error))

    def _repr_html_(self) -> str:
        return formatting.html_table(table.by_score(self, self.kinds, self.unit, self.error))

    @cached_property
    def _all_delays(self) -> Outcomes:
        return Outcomes.total(self._delays.values())

    def _delay(self, runs: Outcomes) -> Estimate:
        estimate = _risk_set(runs).estimate()
        if estimate.horizon or not estimate.ci:
            return estimate
        # Delays that are all 0 have no scale of their own, so their upper limit is in samples.
        return replace(estimate, ci=(0.0, estimate.ci[1] * (self.step or 1)))


def _risk_set(runs: Outcomes) -> RiskSet:
    counts = runs.counts
    censored = counts[OPEN] + counts[CUT] + counts[ENDED]
    return RiskSet.from_counts(runs.durations, counts[ALARMED], censored)


def _mean_of_events(runs: Outcomes) -> float | None:
    events = runs.counts[ALARMED]
    return float(np.dot(runs.durations, events) / total) if (total := events.sum()) else None
