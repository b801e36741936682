"""What a step is, and how steps are joined by `|` with a detector behind them."""

from __future__ import annotations

import abc
import json
from collections.abc import Callable, Sequence
from math import inf, isfinite
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from river import base

from kmstream.detectors import templates
from kmstream.detectors.blanks import as_list, guarded, is_missing, takes_blanks
from kmstream.detectors.builtin.base import BuiltIn, VectorDetector
from kmstream.detectors.builtin.union import AnyOf, map_members
from kmstream.detectors.engine.recursion import Transform
from kmstream.detectors.readings import (
    Layout,
    Readings,
    as_rows,
    has_reading,
    require_form,
)
from kmstream.detectors.registry import register
from kmstream.detectors.templates import Detector, Template, chosen_parameters
from kmstream.detectors.timing import (
    Clock,
    attach,
    bridge_of,
    bridged_tick,
    each_tick,
    split_bridges,
    time_of,
)
from kmstream.runs.clock import time_tick, time_ticks

if TYPE_CHECKING:
    from kmstream.compiled import Floats, Ints
    from kmstream.detectors.engine.bridges import Bridges
    from kmstream.detectors.engine.hold import Hold
    from kmstream.detectors.engine.transforms import Transformer

# A step at work on one stream. From a sample and its tick it gives a number, a vector or None.
Running = Callable[[Any, int | None], Any]


class Stretch(NamedTuple):
    """Samples of one stream, in order."""

    values: Any
    ticks: Ints

    @staticmethod
    def of(values: Any, times: Any) -> Stretch:
        ticks = np.arange(len(values)) if times is None else time_ticks(times)
        if len(ticks) != len(values) or np.any(np.diff(ticks) < 0):
            raise ValueError("times must be in order, with one for each sample")
        return Stretch(values if isinstance(values, Readings) else np.asarray(values), ticks)

    def present(self) -> tuple[Stretch, Ints]:
        """The samples that are not missing, and their places."""
        values = self.values
        if np.asarray(values).dtype.kind == "O":
            places = np.flatnonzero([not is_missing(x) for x in values])
        else:
            is_finite = np.isfinite(values)
            places = np.flatnonzero(is_finite.any(axis=tuple(range(1, is_finite.ndim))))
        if len(places) == len(values):
            return self, places
        return Stretch(values[places], self.ticks[places]), places

    def through(self, step: Step, clock: Clock) -> Stretch:
        """The step's outputs, with a row of NaN for each missing sample."""
        present, places = self.present()
        outputs = step.outputs(present, clock)
        ticks = present.ticks
        if bridges := step.bridges(clock):
            ticks = bridges.run(np.zeros(len(ticks), np.int64), has_reading(outputs), ticks)
        if present is self:
            return Stretch(outputs, ticks)
        padded = np.full((len(self.ticks), outputs.shape[1]), np.nan)
        padded[places] = outputs
        if ticks.ndim == 1:
            return Stretch(padded, split_bridges(self.ticks)[0])
        all_ticks = np.column_stack([split_bridges(self.ticks)[0], np.zeros(len(padded), np.int64)])
        all_ticks[places] = ticks
        return Stretch(padded, all_ticks)


class Composable(base.Base):
    """A step, or several in a row."""

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[Step, ...]: ...

    def __or__(self, other: Composable | Detector) -> Template:
        if isinstance(other, Composable):
            return Steps((*self.parts, *other.parts))
        if type(other) is AnyOf:  # a monitor still runs the steps once for all members
            return map_members(self.__or__, other)
        if type(other) is Chain:
            return Chain((*self.parts, *other.steps), other.detector)
        return Chain(self.parts, other)

    def apply(self, values: Any, times: Any = None, max_gap: float | None = None) -> Floats:
        """The outputs for one stream's samples: a row each, of NaN where there is none."""
        stretch, clock = Stretch.of(values, times), Clock(times is not None, max_gap)
        for step in self.parts:
            stretch = stretch.through(step, clock)
        return stretch.values  # type: ignore[no-any-return]

    def fit(self, values: Any, times: Any = None, max_gap: float | None = None) -> Steps:
        """Copies that have learned from normal samples, and will learn no more.

        `values` is an array or `Readings`, or a list with one for each stream; `times` likewise.
        """
        clock, fitted = Clock(times is not None, max_gap), list[Step]()
        kinds = np.ndarray | Readings
        if not (isinstance(values, list) and all(isinstance(part, kinds) for part in values)):
            values, times = [values], [times]
        elif times is None:
            times = [None] * len(values)
        stretches = [Stretch.of(*stream) for stream in zip(values, times, strict=True)]
        for step in self.parts:
            if fitted:
                stretches = [stretch.through(fitted[-1], clock) for stretch in stretches]
            given = [step.as_given(stretch.present()[0], clock) for stretch in stretches]
            given = [Stretch(part.values, split_bridges(part.ticks)[0]) for part in given]
            fitted.append(step.learned(given, clock))
        return Steps(tuple(fitted))

    def dumps(self) -> str:
        """As JSON. A spec takes the name of a file that holds it, in place of the steps."""
        entries = [{"step": type(step).__name__, **chosen_parameters(step)} for step in self.parts]
        return json.dumps(entries, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [None if number != number else number for number in value.tolist()]  # JSON lacks NaN
    if isinstance(value, np.generic):
        return value.tolist()
    raise ValueError(f"{value!r:.60} is code, so it cannot be stored as data")


class Step(Composable):
    """Turns each sample into what the next part gets, from that sample and earlier ones only.

    A step holds no stream's state. It keeps its arguments under their names.
    """

    uses_time: ClassVar[bool] = False
    lengths: ClassVar[tuple[str, ...]] = ()  # parameters that are lengths on the clock
    # The first step that is read from a file remembers the file's name, and all of its steps.
    source: tuple[str, tuple[Step, ...]] = "", ()

    @property
    def parts(self) -> tuple[Step, ...]:
        return (self,)

    def check(self, clock: Clock) -> None:
        """Raises if it cannot run on this clock, whatever the samples."""
        for name in self.lengths:
            clock.ticks(name, getattr(self, name))

    @abc.abstractmethod
    def start(self, clock: Clock) -> Running:
        """Runs it on one stream."""

    def bridges(self, clock: Clock) -> Bridges | None:
        """What tells a slow sensor's gaps from outages, if the step picks sensors out."""
        return None

    @abc.abstractmethod
    def outputs(self, stretch: Stretch, clock: Clock) -> Floats:
        """As `apply`, on samples of which none is missing."""

    def as_given(self, stretch: Stretch, clock: Clock) -> Stretch:
        """Samples of which none is missing, as the step gets them."""
        return stretch

    def learned(self, stretches: Sequence[Stretch], clock: Clock) -> Step:
        """As `fit`, on samples of which none is missing."""
        return self

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"a step cannot be changed: make another with that {name}")
        super().__setattr__(name, value)


class CompiledStep(Step):
    """A step on numbers, whose formula is compiled."""

    # A step that joins sensors gets the last reading of each. One that does not takes each column
    # on its own. `Transform` says what either gets for a sensor with no reading.
    joins: ClassVar[bool] = True
    grace: ClassVar[float] = inf  # that of its hold

    @abc.abstractmethod
    def transform(self, features: int, clock: Clock) -> Transform:
        """Its formula and sizes on samples of that many numbers. Raises if it takes none."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def start(self, clock: Clock) -> Running:
        return _RunningStep(self, clock)

    def outputs(self, stretch: Stretch, clock: Clock) -> Floats:
        numbers = self._held(stretch, clock)
        transformer = _on_one_row(self, numbers.shape[1], clock)
        return transformer.run(np.zeros(len(numbers), np.int64), numbers, stretch.ticks)

    def as_given(self, stretch: Stretch, clock: Clock) -> Stretch:
        if not len(stretch.ticks):
            return stretch
        numbers = self._held(stretch, clock)
        return Stretch(np.where(numbers == np.inf, np.nan, numbers), stretch.ticks)

    def _held(self, stretch: Stretch, clock: Clock) -> Floats:
        numbers = as_rows(stretch.values)
        if numbers.shape[1] == 1:
            return numbers
        rows = np.zeros(len(numbers), np.int64)
        return self.hold(numbers.shape[1], clock).run(rows, numbers, stretch.ticks)

    def hold(self, features: int, clock: Clock) -> Hold:
        """The hold that stands in front of it on one stream."""
        return _hold(features, clock, self.joins, self.joins or self.uses_time, self.grace)


def _hold(features: int, clock: Clock, joins: bool, has_indices: bool, grace: float = inf) -> Hold:
    from kmstream.detectors.engine.hold import hold_of_one_stream  # numba is slow to import

    return hold_of_one_stream(features, clock, joins, has_indices, grace)


class _RunningStep:
    """It takes a number or a row of floats, with at least one reading."""

    def __init__(self, step: CompiledStep, clock: Clock) -> None:
        self._step, self._clock = step, clock
        self._transformer: Transformer | None = None
        self._hold: Hold | None = None

    def __call__(self, x: Any, tick: int | None) -> object:
        features = getattr(x, "size", 1)
        transformer = self._transformer or self._start(features)
        if features != transformer.features:
            require_form(transformer.features, features)
        if self._hold:
            x = self._hold.run_one(0, x, tick)
        return transformer.run_one(0, x, tick)

    def _start(self, features: int) -> Transformer:
        self._transformer = _on_one_row(self._step, features, self._clock)
        self._hold = self._step.hold(features, self._clock) if features > 1 else None
        return self._transformer

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_hold" not in state:  # it is from format 1 or 2, whose state may be narrower
            self._hold = None
            if stored := self._transformer:
                self._start(stored.features).restore(self._step, stored.state[:1], np.arange(1))


def _on_one_row(step: CompiledStep, features: int, clock: Clock) -> Transformer:
    from kmstream.detectors.engine.transforms import Transformer  # numba is slow to import

    transformer = Transformer(step.transform(features, clock), features, clock)
    transformer.open(np.arange(1), 1)
    return transformer


class PythonStep(Step):
    """A step on samples of any kind. If it raises, the detectors behind it have failed."""

    width: int  # of its output

    def at_once(self, values: object) -> Floats | None:
        """The outputs for all these samples, if it needs no state and no loop for them."""
        return None

    def outputs(self, stretch: Stretch, clock: Clock) -> Floats:
        if (outputs := self.at_once(stretch.values)) is not None:
            return np.where(np.isfinite(outputs), outputs, np.nan)
        running, outputs = self.start(clock), np.full((len(stretch.ticks), self.width), np.nan)
        values = stretch.values
        if isinstance(values, np.ndarray) and values.size == len(values):
            values = values.ravel()
        samples = zip(as_list(values), each_tick(stretch.ticks), strict=True)
        for index, (x, tick) in enumerate(samples):
            if (output := running(x, tick if clock.timed else None)) is not None:
                outputs[index] = output
        return outputs


class Steps(Composable):
    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps = steps

    @property
    def parts(self) -> tuple[Step, ...]:
        return self.steps


@register
class Chain(BuiltIn):
    """What `step | detector` gives: a detector that watches the steps' output.

    >>> from kmstream.detectors import Limit, Rate
    >>> chain = Rate() | Limit(high=5)
    >>> [chain.update(x) or chain.drift_detected for x in [10, 12, 20, 21]]
    [False, False, True, False]
    """

    takes_blanks = True
    _layout = Layout()  # of its samples, if its first step is compiled
    _hold: Hold | None = None  # in front of a Python detector of vectors
    _bridges: Sequence[Bridges | None] = ()  # by step; formats 1 and 2 stored none

    def __init__(self, steps: tuple[Step, ...], detector: Detector) -> None:
        super().__init__()
        if templates.is_factory(detector):
            raise TypeError("steps go in front of a detector, not of a class or a function")
        templates.require_detector(detector)
        self.steps, self.detector = steps, detector
        self._running: list[Running] = []
        self._takes_time, self._seen = False, 0

    @property
    def is_level(self) -> bool:
        return templates.is_level(self.detector)

    def use_clock(self, clock: Clock) -> None:
        for step in self.steps:
            step.check(clock)
        self._running = [step.start(clock) for step in self.steps]
        self._takes_time, self._clock = attach(self.detector, clock), clock
        self._layout, self._hold, self._bridges = Layout(), None, ()

    def require_width(self, features: int) -> None:
        for step in self.steps:
            if not isinstance(step, CompiledStep):
                return
            features = step.transform(features, self._clock or Clock()).outputs
        if isinstance(self.detector, BuiltIn) and self.detector.compiles:
            self.detector.require_width(features)

    def skip(self) -> None:
        """Counts a missing sample, which keeps its index."""
        self._seen += 1

    def update(self, x: Any, time: Any = None) -> None:
        if not self._running:
            self.use_clock(self._clock or Clock(timed=time is not None))
        clock = self._clock
        assert clock
        tick = bridged_tick(time_tick(time), bridge_of(time)) if clock.timed else self._seen
        self._seen += 1
        self._drift_detected &= self.is_level  # a pulse is over even if a step has no output
        if self.steps and isinstance(self.steps[0], CompiledStep):
            x = self._numbers(x)
        self._bridges = self._bridges or [step.bridges(clock) for step in self.steps]
        for step, bridges in zip(self._running, self._bridges, strict=True):
            if x is None:
                return
            sample, x = x, step(x, tick)
            if bridges and (x is not None or not is_missing(sample)):
                tick = bridges.run_one(0, x is not None, tick)
            if x is None:
                return
        detector = self.detector
        if bridge_of(tick) != bridge_of(time) and hasattr(detector, "use_clock"):
            time = time_of(tick)
        if isinstance(x, np.ndarray) and not takes_blanks(detector):
            self._hold = self._hold or _hold(len(x), clock, True, True)
            if (x := guarded(self._hold.run_one(0, x, tick))) is None:
                return
        if isinstance(detector, VectorDetector) and detector.compiles:
            detector.take(x, tick)
        elif self._takes_time:
            detector.update(x, time=time)
        else:
            detector.update(x)
        self._drift_detected = bool(detector.drift_detected)

    def _numbers(self, x: object) -> object:
        """The sample as a compiled step takes it, or None. With a new key all starts afresh."""
        if type(x) is float and self._layout.form == 1:
            return x if isfinite(x) else None
        layout, numbers = self._layout.take(x, self.require_width)
        if self._layout.form not in (0, layout.form):
            self.detector, self._drift_detected = templates.maker(self.detector)(0), False
            self.use_clock(self._clock or Clock())
        self._layout = layout
        return numbers
