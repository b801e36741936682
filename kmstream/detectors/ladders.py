"""What a lane does about its statistic. A ladder is the lane's thresholds, rising, then inf.

Each function notes the rungs that alarm in `alarms[count:, 1]`, and returns the new count.
"""

import math

from kmstream.compiled import Floats, Ints
from kmstream.detectors.recursion import rare


@rare
def restart(own: Floats, ladder: Floats, statistic: float, alarms: Ints, count: int) -> int:
    """The lane is one detector, and starts afresh."""
    if statistic <= ladder[0] or ladder[0] == math.inf:
        return count
    for at in range(len(own)):
        own[at] = 0.0
    alarms[count, 1] = 0
    return count + 1


@rare
def climb(own: Floats, ladder: Floats, statistic: float, alarms: Ints, count: int) -> int:
    """Each rung alarms once. The lane's last number is the lowest threshold that has not."""
    for rung in range(len(ladder)):
        if own[-1] <= ladder[rung] < math.inf:
            if statistic <= ladder[rung]:
                own[-1] = ladder[rung]
                return count
            alarms[count, 1] = rung
            count += 1
    own[-1] = math.inf
    return count


@rare
def mute(
    own: Floats, ladder: Floats, statistic: float, alarms: Ints, count: int, span: float
) -> int:
    """To start a window afresh is to ignore it until its samples are all new.

    The lane's last numbers say, for each rung, at which sample that is.
    """
    wakes = own[len(own) - len(ladder) :]
    for rung in range(len(ladder)):
        if not statistic <= ladder[rung] and ladder[rung] < math.inf and own[0] >= wakes[rung]:
            wakes[rung] = own[0] + span
            alarms[count, 1] = rung
            count += 1
    return count
