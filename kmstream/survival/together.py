"""Faults that begin together are one piece of evidence, however many streams they are on.

A power cut on fifty pumps tests a detector once, and not fifty times.
"""

from typing import NamedTuple

import numpy as np

from kmstream.compiled import Floats, Ints, kernel

_SAMPLES_APART = 3  # Labels of one event can fall on different samples of different streams.
_SECONDS_APART = 60.0  # for logs of alarms, which have no samples


def reach(step: float) -> float:
    """How many seconds apart two faults may begin and be one piece, with a sample each `step`."""
    return _SAMPLES_APART * step or _SECONDS_APART


def pieces(starts: Floats, apart: float) -> Ints:
    """Numbers the pieces of evidence in order of time, and gives each fault's number.

    A piece has the faults that begin at most `apart` after its first.

    >>> pieces(np.array([500.0, 10, 12, 14, 501]), apart=3)
    array([2, 0, 0, 1, 2])
    """
    numbers = np.empty(len(starts), np.int64)
    _number(np.ascontiguousarray(starts, np.float64), starts.argsort(), float(apart), numbers)
    return numbers


class Togetherness(NamedTuple):
    """size: the mean size of the piece that a fault is in. Variances grow by this factor.
    share: the pieces, divided by the faults.

    >>> size, share = Togetherness.of(np.array([10.0, 10, 10, 500]), apart=3, watched=1e6)
    >>> round(size, 2), share
    (2.5, 0.5)
    """

    size: float = 1.0
    share: float = 1.0

    @classmethod
    def of(cls, starts: Floats, apart: float, watched: float) -> "Togetherness":
        """`watched` is the length of a stream."""
        if not len(starts):
            return cls()
        sizes = np.bincount(pieces(starts, apart))
        # In a busy fleet separate faults meet too. Each piece takes in about `strays` of them.
        covered = len(sizes) * apart
        strays = covered and covered / max(max(np.ptp(starts), watched) - covered, apart)
        size = float(sizes @ sizes / len(starts) / (1 + strays + strays / (1 + strays)))
        return cls(max(size, 1.0), len(sizes) / len(starts))


@kernel
def _number(starts: Floats, order: Ints, apart: float, numbers: Ints) -> None:
    piece, first = -1, -np.inf
    for fault in order:
        if starts[fault] > first + apart:
            piece, first = piece + 1, starts[fault]
        numbers[fault] = piece
