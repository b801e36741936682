"""How a built-in detector describes its recursion, so that it can be compiled for many streams.

Recursions are plain functions, and nothing here imports numba. A state of all zeros is a fresh
one. A detector alarms when its statistic is above its threshold, or has overflowed into NaN, and
then starts afresh.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from kmstream.compiled import Floats, Ints

F = TypeVar("F", bound=Callable[..., Any])
Formula = Callable[..., float]
Numbers = tuple[float, ...]

# Functions wait here with their options, and numba hears of them when the next kernel compiles.
COMPILABLE: dict[Callable[..., Any], dict[str, object]] = {}


def exact(function: F) -> F:
    """Compiled code may call this function, and gets the very same floats as Python does."""
    COMPILABLE[function] = {"forceinline": True}
    return function


def vectorised(function: F) -> F:
    """Compiled code may call this function, and may add up its sums in any order."""
    COMPILABLE[function] = {"fastmath": {"reassoc"}}
    return function


def rare(function: F) -> F:
    """Compiled code may call this function, but seldom does."""
    COMPILABLE[function] = {}
    return function


def log1p_exp(x: float) -> float:
    """Compiled code may call this too, and takes 8 lanes at once (see `intrinsics`)."""
    return x if x > 36.0 else math.log1p(math.exp(x))


class Shape(NamedTuple):
    """What settings must have in common to run in one kernel. The numbers are sizes.

    A chart is `baseline(x, state, parameters) -> z` and then, unless z is NaN because the baseline
    is still learning, `step(z, state, parameters) -> statistic`. A baseline with a state needs
    `absorb(state, parameters)` whenever state[0] has reached parameters[0], and after an alarm
    `restart(state, parameters)`, which may keep part of that state. Without a baseline, it
    is `step(vector, state, parameters, scratch) -> statistic`. If such a step `slides`, state[0]
    counts samples and only the last parameters[-1] of them matter. States change in place.
    """

    step: Formula
    state: int
    parameters: int
    baseline: Formula | None = None
    baseline_state: int = 0
    baseline_parameters: int = 0
    scratch: int = 0
    slides: bool = False
    absorb: Callable[..., None] | None = None
    restart: Callable[..., None] | None = None


class Learner(Protocol):
    """Works out a step's parameters on each stream, from one `stretch` of samples at a time."""

    stretch: int
    parts: int  # that learn apart: the whole sample, or each of its columns
    memory: int  # how many numbers it keeps for each part of each stream

    def take(
        self,
        part: int,
        memory: Floats,
        parameters: Floats,
        ticks: Ints,
        values: Floats,
        outputs: Floats,
    ) -> int:
        """Updates the part's `memory`, and its share of the `parameters`.

        Returns how many of the part's samples to skip before its next stretch.
        """


class Transform(NamedTuple):
    """A step: `formula(x, tick, elapsed, state, parameters, out)`, with the sizes of two arrays.

    `x` and `out` are vectors. `out` comes full of NaN, and a column that stays so has no output.
    After an outage `elapsed` is inf. If the step `uses_time`, it is otherwise the ticks since the
    last sample.

    If the step `joins`, a sensor that is silent or has yet to be read is NaN. Otherwise a sensor
    with no reading in this sample is NaN, or inf if it is silent and its past is to be forgotten.
    """

    formula: Callable[..., None]
    parameters: Sequence[float] | Floats
    state: int
    outputs: int
    learner: Learner | None = None


class Bounds(NamedTuple):
    """A value outside `low` to `high` is a breach. One from `calm_low` to `calm_high` is calm."""

    low: float
    high: float
    calm_low: float
    calm_high: float
    on_delay: int  # in ticks
    off_delay: int


@exact
def deadline_after(x: float, now: int, stands: bool, deadline: int, bounds: Bounds) -> int:
    """When the alarm will be raised, or cleared, if the values go on like `x`. 0 if it will not."""
    low, high, calm_low, calm_high, on_delay, off_delay = bounds
    if stands:
        return (deadline or now + off_delay) if calm_low <= x <= calm_high else 0
    return (deadline or now + on_delay) if x < low or x > high else 0
