"""Seeded streams with known changes, to try detectors on and to check estimates against.

>>> data = sequences(3, length=(30, 300), changed=1.0, seed=1)
>>> bool((data.changes < data.lengths).all()), len(data.values) == int(data.lengths.sum())
(True, True)
"""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from kmstream.compiled import Bools, Floats, Ints

__all__ = ["Fleet", "Gaussian", "Poisson", "Sequences", "Ticks", "sequences"]

Seed = int | np.random.Generator | None


class Model(Protocol):
    def draw(self, changed: Bools, rng: np.random.Generator) -> Floats:
        """One sample for each flag, from the changed distribution where it is true."""


@dataclass(frozen=True)
class Gaussian:
    """Normal samples whose mean moves from `before` to `after`."""

    before: float = 0.0
    after: float = 1.0
    std: float = 1.0

    def draw(self, changed: Bools, rng: np.random.Generator) -> Floats:
        samples = rng.normal(self.before, self.std, changed.shape)
        samples[changed] += self.after - self.before
        return samples


@dataclass(frozen=True)
class Poisson:
    """Counts whose mean moves from `before` to `after`."""

    before: float = 1.0
    after: float = 4.0

    def draw(self, changed: Bools, rng: np.random.Generator) -> Floats:
        return rng.poisson(np.where(changed, self.after, self.before)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Sequences:
    """Finite streams laid end to end. `changes` and `lengths` are what `score` takes."""

    streams: Ints  # by sample: the number of its sequence
    values: Floats
    lengths: Ints  # by sequence
    changes: Ints  # by sequence: the index of the first changed sample, or -1

    def split(self) -> list[Floats]:
        """Each sequence's samples."""
        return np.split(self.values, np.cumsum(self.lengths))[:-1]

    def first_alarms(self, index: Ints) -> Ints:
        """Each sequence's first alarm, or -1, given the positions in `values` that alarmed."""
        index = np.sort(index)
        alarmed, first = np.unique(self.streams[index], return_index=True)
        alarms = np.full(len(self.lengths), -1)
        alarms[alarmed] = index[first] - (np.cumsum(self.lengths) - self.lengths)[alarmed]
        return alarms


def sequences(
    count: int,
    length: int | tuple[int, int] = 1000,
    *,
    model: Model | None = None,
    changed: float = 0.5,
    hazard: float | None = None,
    seed: Seed = 0,
) -> Sequences:
    """Independent sequences with at most one change each; Gaussian unless `model` says otherwise.

    `length` is fixed, or uniform from its first to its second number. Each sequence gets a
    change with chance `changed`. The changepoint is uniform over the sequence or, with `hazard`,
    geometric with that chance a sample; one that falls beyond the end is no change.
    """
    shortest, longest = np.broadcast_to(length, 2)
    if count < 0 or not 1 <= shortest <= longest:
        raise ValueError(f"need a count from 0 and rising lengths from 1, got {count}, {length}")
    if not 0 <= changed <= 1 or (hazard is not None and not 0 < hazard <= 1):
        raise ValueError(f"changed and hazard are chances, got {changed} and {hazard}")
    rng = np.random.default_rng(seed)
    lengths = rng.integers(shortest, longest, count, endpoint=True)
    at = rng.integers(lengths) if hazard is None else rng.geometric(hazard, count) - 1
    at = np.where(rng.random(count) < changed, np.minimum(at, lengths), lengths)
    before_and_after = np.column_stack([at, lengths - at]).ravel()
    is_changed = np.tile([False, True], count).repeat(before_and_after)
    values = (model or Gaussian()).draw(is_changed, rng)
    streams = np.arange(count).repeat(lengths)
    return Sequences(streams, values, lengths, np.where(at < lengths, at, -1))


@dataclass(frozen=True, eq=False)
class Ticks:
    """Some ticks of a fleet's life. Each tick has one sample of every stream, in their order."""

    streams: Ints
    values: Floats
    changed: Bools
    labels: list[tuple[int, Literal["change", "recovery"], int]]  # stream, label, sample index


class Fleet:
    """Endless streams, numbered from 0, that fall into faults and recover.

    A clean stream changes with chance `hazard` a sample, and a fault lasts `fault` samples.
    `noise` multiplies the samples: one number, or one a stream for unequal sensors. Set it
    between calls for a fleet that ages.

    >>> fleet = Fleet(3, hazard=0.01, fault=20)
    >>> fleet.take(2).streams.tolist()
    [0, 1, 2, 0, 1, 2]
    """

    def __init__(
        self,
        size: int,
        *,
        model: Model | None = None,
        hazard: float = 0.0,
        fault: int = 50,
        noise: ArrayLike = 1.0,
        seed: Seed = 0,
    ) -> None:
        if size < 1 or fault < 1:
            raise ValueError(f"size and fault must be at least 1, got {size} and {fault}")
        if not 0 <= hazard <= 1:
            raise ValueError(f"hazard is a chance, got {hazard}")
        self.size, self.noise = size, noise
        self.hazard, self.fault = hazard, fault
        self.model = model or Gaussian()
        self.position = 0  # the index of every stream's next sample
        self._rng = np.random.default_rng(seed)
        self._changed = np.zeros(size, np.bool_)
        self._next_label = self._clean_lengths(size)

    def take(self, ticks: int) -> Ticks:
        """The next `ticks` samples of every stream, with the labels that fall among them."""
        flips = np.zeros((ticks, self.size), np.bool_)
        before = self._changed.copy()
        while len(due := np.flatnonzero(self._next_label < self.position + ticks)):
            flips[self._next_label[due] - self.position, due] = True
            self._changed[due] ^= True
            lengths = np.where(self._changed[due], self.fault, self._clean_lengths(len(due)))
            self._next_label[due] += lengths
        changed = np.logical_xor.accumulate(flips) ^ before
        values = self.model.draw(changed, self._rng) * np.asarray(self.noise)
        labels: list[tuple[int, Literal["change", "recovery"], int]] = [
            (stream, "change" if changed[tick, stream] else "recovery", self.position + tick)
            for tick, stream in np.argwhere(flips).tolist()
        ]
        self.position += ticks
        return Ticks(np.tile(np.arange(self.size), ticks), values.ravel(), changed.ravel(), labels)

    def _clean_lengths(self, count: int) -> Ints:
        never = np.full(count, 2**62)
        return np.minimum(self._rng.geometric(self.hazard, count), never) if self.hazard else never
