"""Tells from a stream's samples whether it is running.

It is, while the condition holds on the last reading of the condition's sensor. A number's sensor is
called "value", and a vector's are called by their places, counted from 1.
"""

from collections.abc import Mapping
from numbers import Number

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Ints, kernel
from kmstream.detectors.readings import Readings, is_blank
from kmstream.monitor.samples import AnyValues, Sample
from kmstream.runs.settings import Condition

_UNTOLD = -1  # The sample has no reading of the sensor.


def holds_on(condition: Condition, x: Sample | None) -> bool | None:
    """Judges one sample that has been read. Gives None if it has no reading of the sensor."""
    if isinstance(x, Mapping):
        reading = x[condition.column] if condition.column in x else None  # noqa: SIM401
    else:
        reading = None if x is None else np.ravel(x)[_place(condition, np.shape(x))]
    if is_blank(reading) or not isinstance(reading, Number | np.bool_ | str):
        return None
    return bool(condition.holds(reading))


def judged(condition: Condition, values: AnyValues) -> NDArray[np.int8]:
    """Gives 1 for each sample on which the condition holds, and 0 for each on which it fails."""
    if isinstance(values, list):
        answers = (holds_on(condition, x) for x in values)
        return np.array([_UNTOLD if holds is None else holds for holds in answers], np.int8)
    if not isinstance(values, Readings):
        column = values.reshape(len(values), -1)[:, _place(condition, values.shape[1:])]
    elif condition.column in values.sensors:
        column = values.values[:, values.sensors.index(condition.column)]
    else:
        return np.full(len(values), _UNTOLD, np.int8)
    return np.where(np.isfinite(column), condition.holds(column), _UNTOLD).astype(np.int8)


def _place(condition: Condition, shape: tuple[int, ...]) -> int:
    sensors = [str(place + 1) for place in range(shape[0])] if shape else ["value"]
    if condition.column not in sensors:
        given = f"a vector, with the sensors 1 to {shape[0]}" if shape else "a number"
        raise ValueError(
            f"running needs the sensor {condition.column!r}, but this sample is {given}; give a "
            "dict that has that key"
        )
    return sensors.index(condition.column)


def stopped_at(streams: NDArray[np.void], rows: Ints, answers: NDArray[np.int8]) -> Bools:
    """Tells which samples come while their streams are stopped, and notes how each is left."""
    stopped = np.empty(len(rows), bool)
    _follow(streams, rows, answers, stopped)
    return stopped


@kernel
def _follow(
    streams: NDArray[np.void], rows: Ints, answers: NDArray[np.int8], stopped: Bools
) -> None:
    for index, row in enumerate(rows):
        if answers[index] != _UNTOLD:
            streams[row]["is_running"] = answers[index] == 1
        stopped[index] = not streams[row]["is_running"]
