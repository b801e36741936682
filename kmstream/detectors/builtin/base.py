"""What all built-in detectors have in common, and the checks of their arguments."""

import abc
import inspect
import math
import numbers
import operator
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from river import base

from kmstream.detectors.engine.recursion import Numbers, Shape
from kmstream.detectors.readings import Layout, require_one_number, width_of
from kmstream.detectors.registry import Kind, is_registered, register
from kmstream.detectors.timing import Clock
from kmstream.runs.clock import time_tick

Choice = TypeVar("Choice")


class BuiltIn(base.DriftDetector):
    """Setting a parameter starts the detector afresh with the new value."""

    quieter: ClassVar[Mapping[str, int]] = {"threshold": 1}  # `Setup` says what this means
    live: ClassVar[tuple[str, ...]] = ()  # parameters that each update reads anew
    lengths: ClassVar[tuple[str, ...]] = ()  # parameters that are lengths on the clock
    _clock: Clock | None = None

    @property
    def compiles(self) -> bool:
        """Whether a monitor may run compiled code in place of `update`."""
        return is_registered(type(self))

    def require_width(self, features: int) -> None:
        """Raises a ValueError if it cannot take samples of that many numbers."""
        require_one_number(type(self).__name__, features)

    def skip(self) -> None:
        """Is told of a missing sample, in case it counts them."""

    def __setstate__(self, state: dict[str, object]) -> None:
        # A stored attribute may be named like a parameter, and must then go through its property.
        for name, value in state.items():
            setattr(self, name, value)


class Recursive(BuiltIn):
    """`statistic` is the value that the last update compared with `threshold`."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        require("threshold", threshold, at_least=0)
        self.threshold = threshold
        self.statistic = 0.0

    @abc.abstractmethod
    def recursion(self, features: int) -> tuple[Shape, Numbers]:
        """Its shape and parameters on samples of that many numbers. Raises if it takes none."""


class VectorDetector(Recursive):
    """A detector that takes vectors too. Its state is an array, and its step is always compiled.

    On its own, it runs as a bank of one row, behind a hold.
    """

    takes_blanks = True
    grace = 3.0  # that of its hold: a few equal samples are no change
    _keys: tuple[Hashable, ...] = ()
    _hold: Any = None
    _seen = 0

    def __init__(self, threshold: float) -> None:
        super().__init__(threshold)
        self._bank: Any = None
        self._features = 0  # this and `_keys` are the `Layout` of its samples

    def require_width(self, features: int) -> None:
        self.recursion(features)

    def use_clock(self, clock: Clock) -> None:
        self._clock = clock

    def skip(self) -> None:
        """Counts a missing sample, which keeps its index."""
        self._seen += 1

    def update(self, x: Any, time: object = None) -> None:
        self._seen += 1
        self.take(x, self._seen if time is None or type(x) is float else time_tick(time))

    def take(self, x: Any, tick: int) -> None:
        self._drift_detected = False
        if self._features != 1 or not isinstance(x, float):
            if (x := self._held(x, tick)) is None:
                return
        elif not math.isfinite(x):
            return
        self._drift_detected = bool(self._bank.update(0, x, None))
        self.statistic = self._bank.statistic

    def _held(self, x: object, tick: int) -> Any:
        earlier = Layout(self._features, self._keys) if self._features else Layout()
        layout, numbers = earlier.take(x, self.require_width)
        features = width_of(layout.form)
        if layout.form != self._features:
            from kmstream.detectors.engine.lanes import LaneBank  # numba is slow to import

            shape, parameters = self.recursion(features)
            alone = shape._replace(slides=False)  # so that `statistic` starts afresh too
            self._bank = LaneBank(alone, {0: (parameters, self.threshold)}, features, False)
            self._bank.open(np.arange(1), 1)
            self._hold = None
        self._features, self._keys = layout
        if numbers is None or features == 1:
            return None if numbers is None else numbers[0]
        if self._hold is None:
            from kmstream.detectors.engine.hold import hold_of_one_stream

            self._hold = hold_of_one_stream(
                features, self._clock or Clock(), True, True, self.grace
            )
        return self._hold.run_one(0, numbers, tick)


def built_in(kind: Kind) -> Kind:
    """Registers a class that keeps each of its arguments under the argument's name."""
    names = list(inspect.signature(kind).parameters)
    for name in set(names) - set(getattr(kind, "live", ())):
        setattr(kind, name, _parameter(kind, name, names))
    return register(kind)


def _parameter(kind: type, name: str, names: list[str]) -> property:
    slot = f"_given_{name}"

    def assign(detector: object, value: object) -> None:
        if all(hasattr(detector, parameter) for parameter in names):
            arguments = {parameter: getattr(detector, parameter) for parameter in names}
            vars(detector).update(vars(kind(**arguments | {name: value})))
        else:  # the constructor is still running
            setattr(detector, slot, value)

    return property(operator.attrgetter(slot), assign)


def require(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    at_most: float = math.inf,
    whole: bool = False,
) -> None:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    for broken, rule in [
        (not math.isfinite(value), "finite"),
        (value <= above, f"above {above:g}"),
        (value < at_least, f"at least {at_least:g}"),
        (not value <= at_most, f"at most {at_most:g}"),
        (whole and value % 1, "a whole number"),
    ]:
        if broken:
            raise ValueError(f"{name} must be {rule}, not {value}")


def choose(name: str, value: object, choices: Mapping[str, Choice]) -> Choice:
    if isinstance(value, str) and value.lower() in choices:
        return choices[value.lower()]
    raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
