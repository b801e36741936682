"""What a step is, and how steps are joined by `|` with a detector behind them."""

from __future__ import annotations

import abc
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from river import base

from kmstream.detectors import templates
from kmstream.detectors.builtin.base import BuiltIn
from kmstream.detectors.engine.recursion import Transform
from kmstream.detectors.readings import as_rows, form_of, lacks_keys, require_form
from kmstream.detectors.registry import register
from kmstream.detectors.templates import Detector, Template, chosen_parameters
from kmstream.detectors.timing import Clock, attach
from kmstream.runs.clock import time_tick, time_ticks

if TYPE_CHECKING:
    from kmstream.compiled import Floats, Ints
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
        return Stretch(np.asarray(values), ticks)

    def present(self) -> tuple[Stretch, Ints]:
        """The samples that are not missing, and their places."""
        values = self.values
        if values.dtype.kind == "O":
            places = np.flatnonzero([x is not None for x in values])
        else:
            places = np.flatnonzero(np.isfinite(values).all(axis=tuple(range(1, values.ndim))))
        if len(places) == len(values):
            return self, places
        return Stretch(values[places], self.ticks[places]), places

    def through(self, step: Step, clock: Clock) -> Stretch:
        """The step's outputs, with a row of NaN for each missing sample."""
        present, places = self.present()
        outputs = step.outputs(present, clock)
        if present is self:
            return Stretch(outputs, self.ticks)
        padded = np.full((len(self.ticks), outputs.shape[1]), np.nan)
        padded[places] = outputs
        return Stretch(padded, self.ticks)


class Composable(base.Base):
    """A step, or several in a row."""

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[Step, ...]: ...

    def __or__(self, other: Composable | Detector) -> Template:
        if isinstance(other, Composable):
            return Steps((*self.parts, *other.parts))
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

        `values` is an array, or a list of arrays that each have one stream's; `times` likewise.
        """
        clock, fitted = Clock(times is not None, max_gap), list[Step]()
        if not (isinstance(values, list) and all(isinstance(part, np.ndarray) for part in values)):
            values, times = [values], [times]
        elif times is None:
            times = [None] * len(values)
        stretches = [Stretch.of(*stream) for stream in zip(values, times, strict=True)]
        for step in self.parts:
            if fitted:
                stretches = [stretch.through(fitted[-1], clock) for stretch in stretches]
            fitted.append(step.learned([stretch.present()[0] for stretch in stretches], clock))
        return Steps(tuple(fitted))

    def dumps(self) -> str:
        """As JSON. A spec takes the name of a file that holds it, in place of the steps."""
        entries = [{"step": type(step).__name__, **chosen_parameters(step)} for step in self.parts]
        return json.dumps(entries, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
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

    @abc.abstractmethod
    def outputs(self, stretch: Stretch, clock: Clock) -> Floats:
        """As `apply`, on samples of which none is missing."""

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

    @abc.abstractmethod
    def transform(self, features: int, clock: Clock) -> Transform:
        """Its formula and sizes on samples of that many numbers. Raises if it takes none."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def start(self, clock: Clock) -> Running:
        return _RunningStep(self, clock)

    def outputs(self, stretch: Stretch, clock: Clock) -> Floats:
        numbers = as_rows(stretch.values)
        transformer = _on_one_row(self, numbers.shape[1], clock)
        return transformer.run(np.zeros(len(numbers), np.int64), numbers, stretch.ticks)


class _RunningStep:
    def __init__(self, step: CompiledStep, clock: Clock) -> None:
        self._step, self._clock = step, clock
        self._transformer: Transformer | None = None
        self._form = 0

    def __call__(self, x: object, tick: int | None) -> object:
        numbers = as_rows([x])[0]
        if not np.isfinite(numbers).all():
            return None
        form = form_of(x)
        if self._transformer is None:
            self._transformer = _on_one_row(self._step, len(numbers), self._clock)
            self._form = form
        if lacks_keys(self._form, form):
            return None
        require_form(self._form, form)
        return self._transformer.run_one(0, numbers, tick)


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
            return outputs
        running, outputs = self.start(clock), np.full((len(stretch.ticks), self.width), np.nan)
        values = stretch.values.reshape(len(outputs), -1)
        samples = values if values.shape[1] > 1 else values[:, 0].tolist()
        for index, x in enumerate(samples):
            if (output := running(x, None)) is not None:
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

    def skip(self) -> None:
        """Counts a missing sample, which keeps its index."""
        self._seen += 1

    def update(self, x: Any, time: Any = None) -> None:
        if not self._running:
            self.use_clock(self._clock or Clock(timed=time is not None))
        tick = time_tick(time) if self._clock and self._clock.timed else self._seen
        self._seen += 1
        self._drift_detected &= self.is_level  # a pulse is over even if a step has no output
        for step in self._running:
            if (x := step(x, tick)) is None:
                return
        if self._takes_time:
            self.detector.update(x, time=time)
        else:
            self.detector.update(x)
        self._drift_detected = bool(self.detector.drift_detected)
