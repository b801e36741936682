"""False alarms by block of time, and how far streams raise them together.

Fifty streams that twitch at the same three moments have had three events, and not 150. Counts by
duration cannot show that, so this needs to know when each clean run was.
"""

from typing import NamedTuple

import numpy as np

from kmstream.compiled import Bools, Floats, Ints

BLOCKS = 40  # enough for a variance, and each long enough to hold a burst of alarms
_PLAIN = 1.5  # Independent streams seem to twitch more than this in about 3% of fleets.


class Spans(NamedTuple):
    """Clean runs on one line. Each run's `lengths` of watched time is spread over its span."""

    streams: Ints
    begins: Floats
    ends: Floats
    lengths: Floats
    alarmed: Bools

    def edges(self) -> Floats:
        """Cuts the line into blocks with equal clean time. There must be some."""
        knots, density = np.append(self.begins, self.ends), self._density()
        order = knots.argsort()
        knots, watching = knots[order], np.cumsum(np.append(density, -density)[order])
        watched = np.append(0, np.cumsum(watching[:-1].clip(0) * np.diff(knots)))
        inner = np.interp(np.arange(1, BLOCKS) / BLOCKS * watched[-1], watched, knots)
        return np.concatenate([knots[:1], inner, knots[-1:]])

    def by_block(self, edges: Floats) -> tuple[Floats, Floats]:
        """The false alarms and the clean time, with a row for each stream."""
        size, density = self.streams.max(initial=0) + 1, self._density()
        blocks = edges[1:-1].searchsorted(self.ends, "right")
        alarms = np.bincount(self.streams * BLOCKS + blocks, self.alarmed, size * BLOCKS)
        before = [
            np.bincount(self.streams, density * (edge.clip(self.begins, self.ends) - self.begins))
            for edge in edges
        ]
        return alarms.reshape(size, BLOCKS).astype(np.float64), np.diff(before, axis=0).T

    def twitching(self) -> float:
        """How many streams raise a false alarm at a time: 1 unless it is plainly more.

        It is how much the fleet's count varies from block to block, divided by how much it would
        if each stream varied on its own.
        """
        if not self.alarmed.any() or not self.lengths.any():
            return 1.0
        alarms, clean = self.by_block(self.edges())
        totals = clean.sum(axis=1, keepdims=True)
        shares = np.divide(clean, totals, out=np.zeros_like(clean), where=totals > 0)
        residuals = alarms - shares * alarms.sum(axis=1, keepdims=True)
        joint, separate = (residuals.sum(axis=0) ** 2).sum(), (residuals**2).sum()
        return float(joint / separate) if joint > _PLAIN * separate > 1e-9 else 1.0

    def _density(self) -> Floats:
        widths = self.ends - self.begins
        return np.divide(self.lengths, widths, out=np.zeros_like(widths), where=widths > 0)
