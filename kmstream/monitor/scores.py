"""One detector's scores. They hold counts, so they add; each estimate is made when first read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from types import MappingProxyType
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from kmstream import formatting, survival
from kmstream.caching import cached_property
from kmstream.monitor import moving, table
from kmstream.monitor.moving import Exposure
from kmstream.runs.clock import Length, read_length
from kmstream.runs.outcomes import ALARMED, CUT, ENDED, NO_RUNS, OPEN, Outcomes
from kmstream.runs.trace import Trace
from kmstream.survival import Estimate, Interval, RiskSet, chance
from kmstream.survival.area import ALPHA
from kmstream.survival.chance import Evidence, PooledChance
from kmstream.survival.together import Togetherness

# This is the chance that any setting whose ARL is below the target passes for one that meets it.
# It is under 5% because the limits are approximate.
RISK = 0.04
_MOST_BLIND = 0.2  # as a share of the time watched

Read = TypeVar("Read", Trace, Exposure)


class Rung(NamedTuple):
    """Where a setting stands among those that were tried with it.

    The more things are tried, the likelier it is that one looks good by luck. The rungs of a ladder
    err together, so it is the ladders that share the risk, and a finer grid costs nothing.
    """

    ladder: int = 0  # an index into `Snapshot.ladders`
    place: int = 0
    ladders: int = 1
    is_ordered: bool = True  # whether the ladder is known to run from noisy to quiet

    @property
    def alpha(self) -> float:
        """The chance that the lower limit of this setting's ARL may be wrong."""
        return min(RISK / self.ladders, ALPHA)


_ALONE, _SEPARATE = Rung(), Togetherness()


@dataclass(frozen=True)
class Tracer(Generic[Read]):
    """The way back from scores to their history. A pickle or a deep copy leaves it behind."""

    read: Callable[[str], Read]  # gives the named detector's, as it is when asked
    name: str = ""

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass(frozen=True, repr=False)
class Scores:
    """One detector's estimates and counts. Durations are in `unit`: samples or seconds."""

    unit: str
    _clean: Outcomes
    _delays: Mapping[str | None, Outcomes]  # by kind of change
    # These are the count and the summed samples or µs of false alarms in streams with no change.
    _unchanged: tuple[int, int]
    pending_alarms: int = 0  # alarms that `label_delay` holds back
    failures: int = 0  # how often the detector raised an exception
    error: str | None = field(default=None, compare=False)  # the last such exception
    _: KW_ONLY
    _standing: Outcomes = field(default_factory=lambda: NO_RUNS)  # normal time under an alarm
    early: int = 0  # detections that came in the `lead`
    # This counts edits that came after the detector had forgotten its alarms there. A batch is one.
    too_late: int = field(default=0, compare=False)
    sensors: tuple[str, ...] = field(default=(), compare=False)  # those that it is known to read
    # These are the samples or µs for which it was blind, and those that were watched.
    _blind: tuple[int, int] = field(default=(0, 0), compare=False)
    # The snapshot that hands the scores out fills in the rest.
    rung: Rung = field(default=_ALONE, compare=False)
    warmup: int = field(default=0, compare=False)  # in samples
    lead: float = field(default=0, compare=False)
    settle: float = field(default=0, compare=False)
    step: float = field(default=1, compare=False)  # the time from one sample to the next
    tracer: Tracer[Trace] | None = field(default=None, compare=False)
    # Faults that begin at most this far apart are one piece. None if streams share no clock.
    apart: float | None = field(default=None, compare=False)
    _togetherness: Togetherness = field(default=_SEPARATE, compare=False)
    # This many streams raise a false alarm at a time. Only `with_twitching` finds it out.
    twitching: float = field(default=1, compare=False)
    # `evidence` comes from the scores that these are a part of, from history, or as it was stored.
    _whole: "Scores | None" = field(default=None, compare=False)
    _exposure: Tracer[Exposure] | None = field(default=None, compare=False)
    _evidence: Evidence = field(default=(), compare=False)
    _is_part: bool = field(default=False, compare=False)  # of the changes that `evidence` covers

    @cached_property
    def arl(self) -> Estimate:
        """KM-ARL: the mean run until a false alarm."""
        return survival.arl(self.clean, self.twitching)

    @cached_property
    def cautious_arl(self) -> Interval:
        """The whole ARL as advice takes it, also while `arl` is only a lower bound.

        The lower limit allows for the number of ladders in the snapshot.
        """
        return survival.cautious_arl(self.clean, self.rung.alpha, self.twitching)

    @property
    def arl_limits(self) -> tuple[float, float] | None:
        return self.cautious_arl.ci

    @property
    def arl_floor(self) -> float | None:
        return self.arl_limits[0] if self.arl_limits else None

    @property
    def arl_ceiling(self) -> float | None:
        """It is infinite if there has been no false alarm."""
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
        return survival.mtbfa(self.clean, together=self.twitching)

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
        """These scores with only the changes of one kind."""
        delays: dict[str | None, Outcomes] = {kind: self._delays.get(kind, NO_RUNS)}
        return replace(self, _delays=delays, tracer=None, _whole=self, _is_part=True)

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
        """Changes still undetected at a recovery, another change, `max_delay` or the end."""
        return int(self._all_delays.counts[[CUT, ENDED]].sum())

    @property
    def pieces(self) -> int:
        """The pieces of evidence that the changes come to. Faults that begin together are one."""
        return math.ceil(round(len(self.delays) * self._togetherness.share, 6))

    @property
    def together(self) -> float:
        """The mean size of the piece that a change is in: 1 if all are separate."""
        return min(self._togetherness.size, max(len(self.delays), 1))

    @property
    def stood(self) -> float:
        """The normal time for which an alarm stood."""
        return self._standing.length

    @property
    def time_in_alarm(self) -> float | None:
        """The share of normal time for which an alarm stood."""
        stood, clean = self.stood, self._clean.length
        return min(max(stood / (stood + clean), 0), 1) if stood + clean > 0 else None

    @property
    def blind(self) -> float | None:
        """The share of all the time watched in which each of its `sensors` was silent or unread.

        It is None for one group, and for a detector that names no sensor.
        """
        blind, watched = self._blind
        return blind / watched if watched else None

    @property
    def is_blind(self) -> bool:
        """No alarm can come without readings, so much time without them flatters the ARL."""
        return (self.blind or 0) > _MOST_BLIND

    @property
    def lb_arl(self) -> float | None:
        """The mean false-alarm time in streams without a change. None in a recent window."""
        count, total = self._unchanged
        if not count:
            return None
        return total / count / (1e6 if self.unit == "seconds" else 1)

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
        in_time = np.where(durations <= limit, counts[ALARMED], 0)
        return survival.pfa(durations, in_time, censored, counts[CUT] + counts[ALARMED] - in_time)

    def undetected(self, horizon: Length) -> Interval:
        """The mean time for which a change goes undetected, counted up to `horizon`.

        It is the area above `detected_within`, so a change that was over undetected costs it all.
        """
        durations, counts = self._all_delays.durations, self._all_delays.counts
        censored, limit = counts[OPEN] + counts[ENDED], self.length(horizon)
        return survival.undetected(
            durations, counts[ALARMED], censored, counts[CUT], limit, together=self.together
        )

    @cached_property
    def luck(self) -> float:
        """A p-value for the detections, had the alarms ignored the changes. See `advice.assess`."""
        if not self.detections:
            return 1.0
        if not self.evidence:
            return chance.luck(self._pooled.evidence(weight=1 / self.together))
        if self._is_part:  # The whole must beat chance, and this part of it too.
            return max(chance.luck(self.evidence), chance.luck(self._pooled.evidence(weight=1)))
        return chance.luck(self.evidence)

    @cached_property
    def evidence(self) -> Evidence:
        """What moving the faults round in time shows. It is empty if there is no history."""
        if self._whole:
            return self._whole.evidence
        if self._exposure and len(self.delays):
            exposure = self._exposure.read(self._exposure.name)
            return moving.evidence(exposure, self._pooled, self.apart)
        return self._evidence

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

    def with_twitching(self) -> "Scores":
        """These scores, with ARL limits that take false alarms on many streams at once as one.

        That needs the history. Without one, the scores stay as they are.
        """
        if self.tracer is None:
            return self
        runs = self.trace().clean
        streams, alarmed = np.unique(runs.stream, return_inverse=True)[1], runs.outcome == ALARMED
        spans = survival.Spans(streams, runs.since, runs.until, runs.duration, alarmed)
        return replace(self, twitching=spans.twitching())

    def length(self, given: Length) -> float:
        """Reads a number, a timedelta or text such as "30d" as a length in `unit`."""
        return read_length(given, self.unit)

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
        delays = {
            kind: Outcomes.total(part._delays.get(kind, NO_RUNS) for part in parts)
            for kind in kinds
        }
        return Scores(
            parts[0].unit,
            Outcomes.total(part._clean for part in parts),
            delays,
            (sum(part._unchanged[0] for part in parts), sum(part._unchanged[1] for part in parts)),
            pending_alarms=sum(part.pending_alarms for part in parts),
            failures=sum(part.failures for part in parts),
            error=next((part.error for part in parts if part.error), None),
            _standing=Outcomes.total(part._standing for part in parts),
            early=sum(part.early for part in parts),
            too_late=sum(part.too_late for part in parts),
            sensors=tuple(dict.fromkeys(sensor for part in parts for sensor in part.sensors)),
            _blind=(sum(part._blind[0] for part in parts), sum(part._blind[1] for part in parts)),
            warmup=parts[0].warmup,
            lead=parts[0].lead,
            settle=parts[0].settle,
            step=parts[0].step,
            _togetherness=max(part._togetherness for part in parts),
        )

    def to_plain(self) -> "PlainScores":
        return PlainScores(
            clean=PlainRuns.from_outcomes(self._clean),
            delays=[(kind, PlainRuns.from_outcomes(runs)) for kind, runs in self._delays.items()],
            unchanged=self._unchanged,
            pending_alarms=self.pending_alarms,
            failures=self.failures,
            error=self.error,
            standing=PlainRuns.from_outcomes(self._standing),
            early=self.early,
            too_late=self.too_late,
            sensors=self.sensors,
            blind=self._blind,
        )

    @staticmethod
    def from_plain(plain: "PlainScores", unit: str, has_entries: bool) -> "Scores":
        """`has_entries` says that runs may have entered late, as they do in a recent window."""
        return Scores(
            unit,
            plain.clean.outcomes(has_entries),
            {kind: runs.outcomes(has_entries) for kind, runs in plain.delays},
            plain.unchanged,
            pending_alarms=plain.pending_alarms,
            failures=plain.failures,
            error=plain.error,
            _standing=plain.standing.outcomes(has_entries),
            early=plain.early,
            too_late=plain.too_late,
            sensors=plain.sensors,
            _blind=plain.blind,
        )

    def __add__(self, other: "Scores") -> "Scores":
        return Scores.total([self, other]) if isinstance(other, Scores) else NotImplemented

    def __repr__(self) -> str:
        return formatting.text_table(table.by_score(self, self.kinds, self.unit, self.error))

    def _repr_html_(self) -> str:
        rows = table.by_score(self, self.kinds, self.unit, self.error)
        return table.notebook_html(rows, table.mark_notes(table.SCORES, [self], self.unit))

    @cached_property
    def _pooled(self) -> PooledChance:
        clean, cut, delays = self.clean.counts, self._clean.counts[CUT], self.delays.counts
        return PooledChance(clean, cut, delays, self.lead, self.step, self.warmup * self.step)

    @cached_property
    def _all_delays(self) -> Outcomes:
        return Outcomes.total(self._delays.values())

    def _delay(self, runs: Outcomes) -> Estimate:
        estimate = _risk_set(runs).estimate(together=self.together)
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


# The rest is how scores are written in a snapshot's JSON. Fields with defaults came after format 1.
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Duration = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
_SignedCount = Annotated[int, msgspec.Meta(ge=-(2**40), le=2**40)]


class PlainRuns(msgspec.Struct, frozen=True):
    durations: tuple[Duration, ...] = ()
    alarmed: tuple[_SignedCount, ...] = ()
    open: tuple[_SignedCount, ...] = ()
    cut: tuple[_SignedCount, ...] = ()
    ended: tuple[_SignedCount, ...] = ()

    @classmethod
    def from_outcomes(cls, runs: Outcomes) -> "PlainRuns":
        return cls(tuple(runs.durations.tolist()), *map(tuple, runs.counts.tolist()))

    def outcomes(self, has_entries: bool) -> Outcomes:
        """Checks the table. Only open runs can be negative, and only if runs may enter late."""
        durations, *columns = msgspec.structs.astuple(self)
        if any(len(column) != len(durations) for column in columns):
            raise ValueError("a table's columns differ in length")
        runs = Outcomes(np.array(durations, np.float64), np.array(columns, np.int64))
        if np.any(np.diff(runs.durations) <= 0):
            raise ValueError("a table's durations are not in order")
        if np.any(np.delete(runs.counts, [OPEN] if has_entries else [], axis=0) < 0):
            raise ValueError("a table has a negative count")
        return runs


class PlainScores(msgspec.Struct):
    clean: PlainRuns
    delays: list[tuple[str | None, PlainRuns]]
    unchanged: tuple[Count, Count]
    pending_alarms: Count
    failures: Count
    error: str | None
    standing: PlainRuns = PlainRuns()
    early: Count = 0
    too_late: Count = 0
    sensors: tuple[str, ...] = ()
    blind: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        if not 0 <= self.blind[0] <= self.blind[1]:
            raise ValueError("the time blind must be a part of the time watched")
