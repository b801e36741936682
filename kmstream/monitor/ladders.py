"""Where each setting stands among those that were tried with it.

The more things are tried, the likelier one looks good by luck. The rungs of a ladder err together,
so it is the ladders that share the risk, and a finer grid costs nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kmstream.detectors.setups import Ladder
from kmstream.survival.limits import ALPHA

RISK = 0.04  # that any setting below its target passes; under 5%, as the limits are approximate


class Rung(NamedTuple):
    ladder: int = 0
    place: int = 0
    ladders: int = 1
    is_ordered: bool = True  # whether the ladder is known to run from noisy to quiet

    @property
    def alpha(self) -> float:
        """The chance that its lower limit may be wrong."""
        return min(RISK / self.ladders, ALPHA)


ALONE = Rung()


def rungs(every: Sequence[Ladder]) -> dict[str, Rung]:
    return {
        name: Rung(number, place, len(every), ladder.is_ordered)
        for number, ladder in enumerate(every)
        for place, name in enumerate(ladder.rungs)
    }
