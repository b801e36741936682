"""`Results` holds all that an output is made from. The terminal, the JSON, the metrics, the report
and the live page each take one.

Its `Review` needs the detectors' whole history, which costs far more than a snapshot. So a running
monitor's review is made in the background, and may lag.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

from kmstream import advice
from kmstream.advice import Challenge, Comparison, Hint, Load, Questions, Standings
from kmstream.advice.noise import Noise, noise
from kmstream.advice.pick import Holdout, Search, Use
from kmstream.caching import cached_property
from kmstream.monitor import Scores, Settings, Snapshot
from kmstream.runs import trace
from kmstream.survival import Bootstrap

log = logging.getLogger(__name__)

Bootstraps = Mapping[str, tuple[Bootstrap, Bootstrap]]  # each detector's ARL and ADD
Answer = TypeVar("Answer")

_MOST_STREAMS, _MOST_MISSES = 10, 100  # that a review lists for one detector
_REST = 100  # times as long as a review took, so that reviews take at most 1% of the time
_LEAST_REST = 10  # seconds
_PATIENCE = 0.5  # the seconds for which the very first review is waited for


class Review(NamedTuple):
    """What only history can tell. Each mapping is by detector.

    loads: each lists only its busiest streams.
    noise: where the false alarms come from, if there are any, and several streams.
    reviewed: the share of the false alarms on which someone has given a verdict.
    noisiest, missed: the worst streams and the latest misses. They are empty unless asked for.
    """

    hints: Mapping[str, list[Hint]] = {}
    loads: Mapping[str, Load] = {}
    challenge: Challenge | None = None
    reviewed: Mapping[str, float] = {}
    noisiest: Mapping[str, list[trace.Noise]] = {}
    missed: Mapping[str, list[trace.Miss]] = {}
    noise: Mapping[str, Noise] = {}


NO_REVIEW = Review()


class Verdict(NamedTuple):
    headline: str  # what to use
    gist: str  # what it did, for a reader who knows none of the terms
    step: str  # what to do next


class Subject(NamedTuple):
    """The setting that the verdict is about, with the scores that it quotes."""

    name: str
    scores: Scores
    noise: Noise | None
    is_held_out: bool = False


@dataclass(frozen=True)
class Results:
    """`recent` has the scores of the last window. A field after `bootstrap` goes into the JSON
    under its own name; `wording` and `tables` decide what people see of it."""

    standings: Standings
    recent: Snapshot | None = None
    review: Review = NO_REVIEW
    bootstrap: Bootstraps | None = None
    comparison: Comparison | None = None
    search: Search | None = None
    holdout: Holdout | None = None
    use: Use | None = None
    verdict: Verdict | None = None  # one that was reached elsewhere, as a backtest's is

    @cached_property
    def recent_standings(self) -> Standings | None:
        return Standings(self.recent, self.standings.questions) if self.recent else None

    @property
    def better(self) -> str | None:
        """The challenger that is shown to be better than the detector in use."""
        name = self.review.challenge.better if self.review.challenge else None
        # The review may lag, and so name a detector that has since been removed.
        return name if name in self.standings.detectors and name != self.standings.failed else None

    @property
    def to_deploy(self) -> str | None:
        """The setting to start running. A detector in use gives way only to a better one."""
        if self.standings.in_use:
            return self.better
        if self.standings.failed:
            return None
        return self.standings.pick or (self.search.name if self.search else None)

    @property
    def usage(self) -> Use | None:
        """`use` is the pick's, so it is shown only if the pick is what to deploy."""
        pick = self.search.name if self.search else self.standings.pick
        return self.use if pick == self.to_deploy else None

    @cached_property
    def subject(self) -> Subject:
        """Held-out scores come first if they say enough, or if they speak against the setting."""
        standings, holdout = self.standings, self.holdout
        name = self.to_deploy or standings.in_use or standings.failed or standings.focus
        if holdout and holdout.name == name:
            is_all_to_know = holdout.promise == "kept" and not standings.has_changes
            if holdout.says_enough or holdout.casts_doubt or is_all_to_know:
                held = holdout.scores
                return Subject(name, held, noise(held) if held.tracer else None, is_held_out=True)
        return Subject(name, standings.detectors[name], self.review.noise.get(name))

    def overload(self, name: str) -> Load | None:
        """A detector's load, if there is more to say of it than a count of alarms."""
        load = self.review.loads.get(name)
        return load if load and (load.chattering or load.floods or load.stale) else None


def review(standings: Standings, names: Iterable[str], worst: bool = False) -> Review:
    """Reads the history of the named detectors. With `worst`, it also finds where every detector
    went wrong."""
    hints, loads, noises = {}, {}, {}
    streams = standings.snapshot.streams + standings.snapshot.ended if standings.snapshot else 0
    for name in names:
        scores = standings.detectors[name].remembering()
        if scores.tracer and scores.false_alarms and len(scores.delays):
            hints[name] = advice.hints(scores)
        if scores.tracer and scores.false_alarms and streams > 1:
            noises[name] = noise(scores)
        if scores.tracer and scores.unit == "seconds":  # a load's terms are defined in time
            load = advice.load(scores)
            loads[name] = replace(load, streams=load.streams[:_MOST_STREAMS])
    challenge = None
    if standings.snapshot and standings.in_use:
        deadline = standings.questions.deadline
        challenge = advice.challenge(
            standings.snapshot, standings.in_use, standings.target, deadline
        )
    noisiest, missed = {}, {}
    if worst:
        for name, scores in standings.detectors.items():
            history = scores.trace()
            noisiest[name] = history.noisiest(_MOST_STREAMS)
            missed[name] = history.misses(_MOST_MISSES)
    return Review(hints, loads, challenge, noisiest=noisiest, missed=missed, noise=noises)


class Scored(Protocol):
    """A monitor, or whatever stands in for one."""

    @property
    def settings(self) -> Settings: ...

    def snapshot(self, recent: bool = False) -> Snapshot: ...


def snapshots_of(source: Scored) -> tuple[Snapshot, Snapshot | None]:
    """The snapshot for all time, and the recent one if there is a window."""
    return source.snapshot(), source.snapshot(recent=True) if source.settings.window else None


class LiveResults:
    """Gives a running monitor's results without waiting for its history to be read."""

    def __init__(self, source: Scored, questions: Questions) -> None:
        self._source, self._questions = source, questions
        self._review = Background(self._read_history, _REST, _LEAST_REST)

    def now(self) -> Results:
        snapshot, recent = snapshots_of(self._source)
        latest = None
        if any(scores.tracer for scores in snapshot.values()):
            latest = self._review.latest(first_patience=_PATIENCE)
        return Results(Standings(snapshot, self._questions), recent, latest or NO_REVIEW)

    def _read_history(self) -> Review:
        standings = Standings(self._source.snapshot(), self._questions)
        return review(standings, standings.worth_a_look)


class Background(Generic[Answer]):
    """Keeps the answer of some costly work at hand, for a scrape or a page that must not wait.

    It works only while someone asks, on a thread that ends with each answer. Then it rests `rest`
    times as long as the work took, and for at least `least_rest` seconds.
    """

    def __init__(self, work: Callable[[], Answer], rest: float, least_rest: float = 0) -> None:
        self._work, self._rest, self._least_rest = work, rest, least_rest
        self._answer: Answer | None = None
        self._began = self._due = -math.inf
        self._took = 0.0
        self._thread, self._starting = threading.Thread(), threading.Lock()

    def latest(self, patience: float = 0, first_patience: float = 0) -> Answer | None:
        """The last answer, or None if there is none or it failed. After the rest, work begins anew.

        This waits until the work is `patience` seconds old, or `first_patience` with no answer yet.
        """
        with self._starting:
            if time.monotonic() >= self._due:
                self._began, self._due = time.monotonic(), math.inf
                self._thread = threading.Thread(target=self._run, name="kmstream-review")
                self._thread.start()
        if self._answer is None:
            patience = max(patience, first_patience)
        self._thread.join(max(0, self._began + patience - time.monotonic()))
        return self._answer

    def _run(self) -> None:
        try:
            self._answer = self._work()
        except Exception:
            self._answer = None
            log.exception("The detectors' history could not be reviewed")
        finally:
            now = time.monotonic()
            took_before, self._took = self._took, now - self._began
            # The shorter of two runs sets the rest, since one of them may have had to compile.
            self._due = now + max(self._least_rest, self._rest * min(took_before, self._took))
