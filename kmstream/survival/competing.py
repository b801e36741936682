"""The probability of a false alarm, with the change as a competing risk (Aalen-Johansen)."""

from kmstream.compiled import Floats, Ints, kernel


def pfa(durations: Floats, alarms: Ints, ended: Ints, changed: Ints) -> float | None:
    """The chance that a run ends in a false alarm before a change comes; None with no runs.

    The arguments count clean runs by sorted, distinct duration and by how they finished. `ended`
    is net of delayed entries. Ties resolve as alarms, then ended streams, then changes, because
    a change after d clean samples is only seen if sample d + 1 exists.
    """
    if not len(durations) == len(alarms) == len(ended) == len(changed):
        raise ValueError("durations, alarms, ended and changed must have one length")
    return _incidence(alarms, ended, changed) if len(durations) else None


@kernel
def _incidence(alarms: Ints, ended: Ints, changed: Ints) -> float:
    chance, later = 0.0, 0  # for a run that has outlived this duration
    for i in range(len(alarms) - 1, -1, -1):
        if changed[i]:
            chance *= later / (later + changed[i])
        later += alarms[i] + ended[i] + changed[i]
        if alarms[i]:
            chance += (1 - chance) * (alarms[i] / max(later, alarms[i]))
    return chance
