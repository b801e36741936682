"""The monitor's clock, for the detectors that need the time.

Behind a `Column`, a tick or a time may bring a *bridge*: the ticks since the sensor's last reading,
if that gap is longer than `max_gap` and yet no outage. In an array, it is a second column.
"""

from __future__ import annotations

import functools
import inspect
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream.runs.clock import (
    NEVER,
    Length,
    epoch_seconds,
    length_ticks,
    read_length,
    whole_length,
)

if TYPE_CHECKING:
    from kmstream.compiled import Ints

NO_BRIDGES = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Clock:
    """On the time clock, a silence of more than `max_gap` seconds is an outage."""

    timed: bool = False
    max_gap: float | None = None

    @property
    def longest_gap(self) -> int:
        return NEVER if self.max_gap is None else length_ticks(self.max_gap, self.timed)

    @property
    def shortest_silence(self) -> int:
        """`max_gap` as the rule for a silent sensor takes it."""
        return 0 if self.max_gap is None else self.longest_gap

    def ticks(self, name: str, length: Length) -> int:
        unit = "seconds" if self.timed else "samples"
        return length_ticks(whole_length(length, unit, name), self.timed)


class _BridgedTick(int):
    bridge: int


class _BridgedTime(float):
    bridge: int


def bridge_of(tick_or_time: object) -> int:
    return getattr(tick_or_time, "bridge", 0)


def bridged_tick(tick: int, bridge: int) -> int:
    if bridge:
        tick = _BridgedTick(tick)
        tick.bridge = bridge
    return tick


def time_of(tick: Any) -> float:
    """The epoch seconds of a tick, with its bridge."""
    time: Any = epoch_seconds(tick)
    if type(tick) is _BridgedTick:
        time = _BridgedTime(time)
        time.bridge = tick.bridge
    return time  # type: ignore[no-any-return]


def split_bridges(ticks: Ints) -> tuple[Ints, Ints]:
    """The plain ticks, and their bridges if they have any, as a kernel takes them."""
    if ticks.ndim == 1:
        return ticks, NO_BRIDGES
    return ticks[:, 0].copy(), ticks[:, 1].copy()


def each_tick(ticks: Ints) -> list[int]:
    if ticks.ndim == 1:
        return ticks.tolist()  # type: ignore[no-any-return]
    return [bridged_tick(tick, bridge) for tick, bridge in ticks.tolist()]


def each_time(ticks: Ints) -> list[float]:
    if ticks.ndim == 1:
        return epoch_seconds(ticks).tolist()  # type: ignore[no-any-return]
    return list(map(time_of, each_tick(ticks)))


def plain_length(name: str, length: Length) -> float | str:
    """Checks a length before its clock is known. A timedelta becomes text, which a spec can say."""
    size = read_length(length, None, name)
    return f"{size:.15g}s" if isinstance(length, timedelta | np.timedelta64) else length


def attach(detector: object, clock: Clock) -> bool:
    """Tells a detector of its clock, if it asks. Returns whether its `update` is to get `time`."""
    if use_clock := getattr(detector, "use_clock", None):
        use_clock(clock)
    kind: Any = type(detector)
    time = _time_parameter(kind)
    if time and time.default is time.empty and not clock.timed:
        raise ValueError(f'{kind.__name__}.update takes a time, so it needs clock="time"')
    return clock.timed and time is not None


@functools.lru_cache(maxsize=256)
def _time_parameter(kind: Any) -> inspect.Parameter | None:
    with suppress(AttributeError, ValueError):  # a class may have no `update` to inspect
        after_sample = list(inspect.signature(kind.update).parameters.values())[2:]
        return next((parameter for parameter in after_sample if parameter.name == "time"), None)
    return None
