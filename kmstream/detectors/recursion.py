"""How a built-in detector describes its recursion, so that it can be compiled for many streams.

Recursions are plain functions, and nothing here imports numba. A state of all zeros is a fresh
one. A detector alarms when its statistic is above its threshold, or has overflowed into NaN, and
then starts afresh.
"""

import abc
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from river import base

F = TypeVar("F", bound=Callable[..., Any])
Numbers = tuple[float, ...]
State = list[float]  # an array, in compiled code

COMPILABLE: dict[Callable[..., Any], dict[str, Any]] = {}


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


class Shape(NamedTuple):
    """What settings must have in common to run in one kernel.

    A chart is `model(x, state, parameters) -> z` and then, unless z is NaN because the model is
    still learning, `step(z, state, parameters) -> statistic`. Without a model, it is
    `step(vector, state, parameters, scratch) -> statistic`. If such a step `slides`, state[0]
    counts samples and only the last parameters[-1] of them matter. States change in place.
    """

    step: Callable[..., Any]
    state: int
    parameters: int
    model: Callable[..., Any] | None = None
    model_state: int = 0
    model_parameters: int = 0
    scratch: int = 0
    slides: bool = False


class BuiltIn(base.DriftDetector):
    """`statistic` is the value that the last update compared with `threshold`."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        require("threshold", threshold, at_least=0)
        self.threshold = threshold
        self.statistic = 0.0

    @property
    def _compiles(self) -> bool:
        return type(self).__module__.startswith(f"{__package__}.")  # a subclass may differ

    @abc.abstractmethod
    def _recursion(self, features: int) -> tuple[Shape, Numbers]:
        """Its shape and parameters on samples of that many numbers. Raises if it takes none."""


def require(
    name: str,
    value: Any,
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


def choose(name: str, value: Any, choices: dict[str, Any]) -> Any:
    if isinstance(value, str) and value.lower() in choices:
        return choices[value.lower()]
    raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
