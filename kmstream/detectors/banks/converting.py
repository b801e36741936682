"""Formats 1 and 2 ran a built-in class, unlike its objects, as a Python object a stream."""

from typing import Any

import numpy as np

from kmstream.detectors.builtin.base import Recursive
from kmstream.detectors.builtin.chart import Chart
from kmstream.detectors.builtin.vector import width_of
from kmstream.detectors.engine.lanes import LaneBank
from kmstream.detectors.objects.bank import is_done


def as_compiled(objects: list[Any], template: Recursive, first_only: bool) -> object:
    """Their state as a `WidthBank` stores it. Raises if one of them has none that can be told."""
    places, sections = np.zeros((len(objects), 2), np.int64), dict[int, Any]()
    for row, stored in enumerate(objects):
        stored = getattr(stored, "suspect", None) or stored
        if getattr(stored, "paused", False):
            raise ValueError("a detector had failed")
        if isinstance(stored, Chart):
            form, numbers = 1, [*stored._model_state, *stored._state]
        elif is_done(stored) and isinstance(template, Chart):
            form, numbers = 1, []
        elif is_done(stored):
            raise ValueError("the width of a finished stream was not stored")
        elif form := getattr(stored, "_features", 0):
            numbers = stored._bank.saved(0)[1][0].tolist()
        else:
            continue
        if (width := width_of(form)) not in sections:
            shape, parameters = template.recursion(width)
            bank = LaneBank(shape, {0: (parameters, template.threshold)}, width, first_only)
            bank.open(np.arange(len(objects)), len(objects))
            sections[width] = bank.saved(0)
        state = sections[width][1][row]
        state[: len(numbers)] = numbers
        if is_done(stored):
            state[-1] = np.inf  # the lowest threshold that has not alarmed
        places[row] = form, row
    return places, sections
