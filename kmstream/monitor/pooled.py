"""A detector inside a river model that clones it: all the clones, scored together."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar, Unpack

import numpy as np
from river import base

from kmstream.detectors import External
from kmstream.detectors.blanks import feed
from kmstream.detectors.setups import setup_of
from kmstream.detectors.templates import Detector, fresh, is_level, require_detector
from kmstream.detectors.timing import Clock, attach
from kmstream.monitor.members import Mark, Member, Members
from kmstream.monitor.monitor import Monitor
from kmstream.monitor.monitored import is_present, pass_over
from kmstream.monitor.scores import Scores
from kmstream.monitor.snapshot import Snapshot
from kmstream.runs import clock
from kmstream.runs.clock import Place
from kmstream.runs.settings import RuleKeywords, Settings

T = TypeVar("T")

# These two flags of a detector are scored, each under the detector's name with this ending.
_DRIFT, _WARNING = "", " warning"
_ALL_HISTORY = 10**12
_NOT_ADVANCED = "call advance() on this Pooled detector before each row is learnt"


class Pooled(base.DriftDetector):
    """Give it to a model in place of `detector`, and call `advance` before each row.

    Each tree or node that holds a clone is a stream, measured in the program's rows, and a label
    is for all of them. `rules` are `Monitor`'s settings, but here changes are shifts by default.
    If the detector also has warnings, `snapshot` scores them too.

    >>> from river import drift, forest
    >>> drifts = Pooled(drift.ADWIN())
    >>> model = forest.ARFClassifier(n_models=3, drift_detector=drifts, seed=1)
    >>> for row in range(600):
    ...     drifts.advance(row)
    ...     model.learn_one({"x": row % 2}, (row % 2 == 0) == (row < 400))
    >>> drifts.mark_change(at=400)
    >>> drifts.scores.detections, drifts.scores.false_alarms, model.n_drifts_detected()
    (3, 0, 3)
    """

    drift_detected = False
    _member: Member | None = None
    _takes_time = False

    def __init__(self, detector: Detector, **rules: Unpack[RuleKeywords]) -> None:
        require_detector(detector)
        if rules.get("window"):
            raise ValueError("Pooled has no recent window")
        if rules.get("running") is not None:
            raise ValueError(
                "Pooled takes no running: its clones see a model's errors, not sensors"
            )
        self.detector, self.rules = detector, rules
        settings = Settings.from_keywords(**rules)
        self.settings = replace(settings, changes=rules.get("changes", "shift"))
        self._members, self._is_level = Members(self.settings), is_level(detector)
        self._warns = hasattr(detector, "warning_detected")
        self._takes_time = attach(detector, self._clock)

    def advance(self, at: Place | None = None) -> None:
        """Says which row the model learns next: its number, by default the next, or its time."""
        if at is None and not self.settings.timed:
            at = 0 if self._members.now is None else int(self._members.now) + 1
        self._members.advance(self._position(at))

    def counting(self, rows: Iterable[T]) -> Iterator[T]:
        """Advances before each of `rows`, for a loop that is not yours, as in `river.evaluate`."""
        for row in rows:
            self.advance()
            yield row

    def update(self, x: object) -> None:
        members, detector = self._members, self.detector
        if (now := members.now) is None:
            if not members.is_copy:
                raise ValueError(_NOT_ADVANCED)
            members.ran_unscored = True  # A copy of a model may well be trained without scores.
            self._run(x, None)
            return
        member = self._member
        if member is None:
            member = self._member = members.join(now)
        is_taken = False  # A sample on which the detector fails is missing too.
        try:
            is_taken = self._run(x, now)
        finally:
            members.feed(member, now, is_taken)
        if not is_taken:
            return
        if self.drift_detected or self._is_level:
            member.note(_DRIFT, self.drift_detected, now, self._is_level)
        if self._warns:  # A drift counts as a warning too, since it can come with none before it.
            member.note(_WARNING, detector.warning_detected or self.drift_detected, now, True)

    def clone(
        self, new_params: dict[str, object] | None = None, include_attributes: bool = False
    ) -> Self:
        """A model's own clones join the pool. A copy of the whole model has a pool of its own."""
        # A model calls `clone()` on its detector, while `model.clone()` passes the parameters.
        joins = not new_params or (new_params == self._get_params() and _is_called_by_a_model())
        if include_attributes or not joins:
            copy = super().clone(new_params, include_attributes)
            copy._members.is_copy = self._members.was_copied = True
            return copy
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), detector=fresh(self.detector), _member=None)
        clone.drift_detected = False
        attach(clone.detector, self._clock)
        return clone

    def mark_change(self, at: Place, kind: str | None = None) -> None:
        """Says that the row `at` is the first changed one."""
        self._mark(at, True, kind)

    def mark_recovery(self, at: Place) -> None:
        self._mark(at, False, None)

    def unmark(self, at: Place) -> None:
        """Withdraws the labels at `at`, if there are any."""
        position, labels = self._position(at), self._members.labels
        for key, label in labels.copy().items():
            if label.at == position:
                del labels[key]

    @property
    def alarms(self) -> list[float]:
        """The row or epoch seconds of every alarm of every clone, in order."""
        # The lists are copied, since another thread may be appending to them.
        by_member = [list(member.alarms.get(_DRIFT, [])) for member in list(self._members.every)]
        return sorted(raised for alarms in by_member for raised, _ in alarms)

    @property
    def scores(self) -> Scores:
        """The scores of one tree or node, on average."""
        return next(iter(self.snapshot().values()))

    def snapshot(self, recent: bool = False) -> Snapshot:
        """As `Monitor.snapshot`, with the detector under its class's name."""
        members, name = self._members, type(self.detector).__name__
        if members.now is None and members.ran_unscored:
            raise ValueError(_NOT_ADVANCED)
        if members.now != members.first and members.was_copied and not members.every:
            raise ValueError(
                "this Pooled detector has seen no sample, and its model was cloned: the clone has "
                "a pool of its own, so advance and ask that one, as in clone.drift_detector"
            )
        flags = {name + _DRIFT: _DRIFT}
        if self._warns:
            flags[name + _WARNING] = _WARNING
        monitor, now = self._monitor(flags), members.now or 0
        onsets = []
        for stream, life in enumerate(members.lives(now)):
            for number, (start, stop) in enumerate(life.spans):
                if number and self.settings.timed:  # The monitor judges the gap before this span.
                    if start in life.missing:
                        monitor.update(stream, None, life.missing[start])
                    monitor.update(stream, 0.0, start)
                monitor.record(stream, {}, (start, stop))
            monitor.record(stream, {key: life.alarms.get(flag, []) for key, flag in flags.items()})
            _mark(monitor, stream, life.labels)
            onsets += [label.at for label in life.labels if label.change]
            if life.has_ended and life.spans:
                monitor.end(stream)
        # The members watch the same rows, so they share their changes and many false alarms.
        snapshot = monitor.snapshot(recent).with_twitching()
        if self.settings.timed:  # The samples that only marked gaps would make a step seem long.
            snapshot = replace(snapshot, samples=snapshot.missing)
        return replace(
            snapshot,
            onsets={None: np.array(onsets, float)},
            settings=self.settings,
            setups=dict.fromkeys(flags, setup_of(self.detector)),
            waiting_labels=sum(label.at > now for label in members.labels.copy().values()),
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "detector":
            raise AttributeError(name)
        return getattr(self.detector, name)

    def __del__(self) -> None:
        if self._member is not None:
            self._members.leave(self._member)

    @property
    def _clock(self) -> Clock:
        return Clock(self.settings.timed, self.settings.max_gap)

    def _run(self, x: object, now: float | None) -> bool:
        """Gives the detector a sample, unless that is missing. Returns whether it was present."""
        self.drift_detected &= self._is_level
        if not is_present(x):
            pass_over(self.detector)
            return False
        if self._takes_time and now is None:
            raise ValueError(_NOT_ADVANCED)
        if feed(self.detector, x, now if self._takes_time else None):
            self.drift_detected = bool(self.detector.drift_detected)
        return True

    def _position(self, at: Place | None) -> float:
        return clock.checked_seconds(at) if self.settings.timed else clock.index_tick(at)

    def _mark(self, at: Place, change: bool, kind: str | None) -> None:
        label, members = Mark(self._position(at), change, kind), self._members
        # The label is tried on a monitor that has watched all the rows, and has all the kinds.
        trial = self._monitor(["trial"])
        if members.first is not None and members.now is not None:
            trial.record(0, {}, members.span(members.first, members.now))
        kinds = {earlier.kind for earlier in members.labels.values()} - {None}
        _mark(trial, 0, [*(Mark(label.at, True, known) for known in kinds), label])
        members.labels[label.at, change] = label

    def _monitor(self, names: Iterable[str]) -> Monitor:
        rules = replace(self.settings, history=_ALL_HISTORY).keywords()
        return Monitor(dict.fromkeys(names, External()), **rules)


def _is_called_by_a_model() -> bool:
    """Whether the `clone` under way is an ensemble's, which is making one of its members.

    River gives that call the same arguments as a user's `model.clone()`, so only the caller tells.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name != "clone" and frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            is_rivers = type(caller).__module__.startswith("river.")
            return is_rivers or isinstance(caller, base.Estimator)
    return False


def _mark(monitor: Monitor, stream: int, labels: Sequence[Mark]) -> None:
    if labels:
        monitor.mark_many(stream, *zip(*labels, strict=True))
