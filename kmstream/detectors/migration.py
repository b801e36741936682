"""Turns the fingerprints and detectors' states of formats 1 and 2 into today's."""

import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream.detectors.builtin.base import Recursive
from kmstream.detectors.builtin.baselines import FARTHEST, ORIGIN
from kmstream.detectors.builtin.chart import Chart
from kmstream.detectors.description import show
from kmstream.detectors.engine.recursion import Learner, Transform
from kmstream.detectors.readings import width_of
from kmstream.detectors.registry import PACKAGE, REGISTRY, path
from kmstream.detectors.steps.chain import CompiledStep
from kmstream.detectors.steps.cycle import Cycle
from kmstream.detectors.steps.distances import Whiten
from kmstream.detectors.steps.learning import LearningStep
from kmstream.detectors.steps.simple import RECENT, Lags, Rate, Smooth
from kmstream.detectors.templates import PLAIN, Template, defaults_of
from kmstream.detectors.wrappers import External, Restarting

if TYPE_CHECKING:
    from kmstream.compiled import Floats

# The fingerprint of a class, perhaps with keywords: its module, name, keywords and restarting.
_CLASS = re.compile(r"([\w.]+)\.(\w+)(?:\[\[\], \{([^{}<]*)\}\])?(?: #\w+)?( restarting)?")
_FILLED = 2  # where the head of a step's state had the count of lines in its buffer
# How many numbers a chart with a learned baseline had, by the name of its step.
_LEARNED_CHARTS = {"cusum": 9, "shiryaev_roberts": 9, "ewma": 8}


def is_former_name(old_name: str, old_fingerprint: str, name: str) -> bool:
    """Format 1 named a spec without its module, and had no digest in its fingerprints."""
    is_format_1 = " #" not in old_fingerprint and old_fingerprint != f"{path(External)}()"
    return is_format_1 and name.endswith((f".{old_name}", f".{old_name})", f"({old_name})"))


def as_object(fingerprint: str) -> str:
    """Rewrites the fingerprint of a built-in or river class as that of the object that it makes.

    Specs and sweeps used to give the class with its keywords, where they now give the object.
    """
    if not (match := _CLASS.fullmatch(fingerprint)):
        return fingerprint
    module, name, keywords, restarts = match.groups("")
    kind: Template = None
    if module.startswith("river."):
        kind = getattr(sys.modules.get(module), name, None)
    elif module == PACKAGE:
        kind = REGISTRY.get(name)
    # A keyword that is itself an object is told apart only by the digest, which would be lost.
    if not (callable(kind) and name[0].isupper()) or re.search(r"\w\.[A-Za-z_]", keywords):
        return fingerprint
    given = dict(keyword.partition(": ")[::2] for keyword in re.split(r", (?=\w+: )", keywords))
    if given.keys() - {"", *defaults_of(kind)}:
        return fingerprint
    chosen = [
        f"{key}={given[key]}"
        for key, default in defaults_of(kind).items()
        if key in given and not (isinstance(default, PLAIN) and given[key] == show(default))
    ]
    made = f"{module}.{name}({', '.join(chosen)})"
    return f"{path(Restarting)}(template={made})" if restarts else made


def upgraded(state: Any, detector: Template, is_numeric: bool, first_only: bool) -> Any:
    """A detector's stored state as its bank takes it today. Raises if it cannot be converted."""
    state = _with_todays_banks(state, restarts=type(detector) is Restarting)
    if is_numeric and isinstance(state[0], list):
        return _as_compiled(state[0], detector, first_only)
    return state


def widened(step: CompiledStep, transform: Transform, features: int, old: "Floats") -> "Floats":
    """The rows of a step's state from when all its columns had a reading in every sample."""
    from kmstream.detectors.engine.transforms import HEAD  # numba is slow to import

    head, numbers = old[:, :HEAD].copy(), old[:, HEAD:]
    if isinstance(step, LearningStep):
        return np.hstack([head, *_widened_learning(step, transform, features, head, numbers)])
    if isinstance(step, Smooth):  # the columns had one count, and kept no readings
        unknown = np.tile([np.nan, 0.0, *[np.nan] * RECENT], (len(old), 1))
        columns = [np.hstack([numbers[:, [0, 1 + column]], unknown]) for column in range(features)]
        return np.hstack([head, *columns])
    if isinstance(step, Lags):  # the columns had one count
        return np.hstack([head, numbers[:, :1].repeat(features, axis=1), numbers[:, 1:]])
    if isinstance(step, Rate):  # they had one count, one clock and one ring
        ring = numbers[:, 2:].reshape(len(old), -1, 1 + features)
        rings = [ring[:, :, [0, 1 + column]].reshape(len(old), -1) for column in range(features)]
        return np.hstack([head, *(np.hstack([numbers[:, :2], ring]) for ring in rings)])
    return old


def _widened_learning(
    step: LearningStep, transform: Transform, features: int, head: "Floats", numbers: "Floats"
) -> Iterator["Floats"]:
    """The pieces of the rows after their heads. All columns had one buffer and one memory."""
    size = 0
    if isinstance(step, Whiten):  # its columns had one count
        size = 1 + features * step.order
        for lags in np.hsplit(numbers[:, 1:size], features):
            yield from (numbers[:, :1], lags)
    elif step.joins:
        size = features
        yield np.zeros((len(numbers), transform.state))  # this is only working space
    if learner := transform.learner:
        filled = head[:, _FILLED, None].copy()
        head[:, _FILLED] = 0.0
        start = size + len(transform.parameters)
        yield numbers[:, size:start]
        if learner.parts == 1:
            yield from (filled, numbers[:, start:])
        else:
            yield from _blocks(step, learner, filled, numbers[:, start:])


def _blocks(
    step: LearningStep, learner: Learner, filled: "Floats", old: "Floats"
) -> Iterator["Floats"]:
    """Gives each column its share of the buffer and the memory."""
    rows, features = len(old), learner.parts
    buffer, memory = np.hsplit(old, [learner.stretch * (2 + 2 * features)])
    lines = buffer.reshape(rows, learner.stretch, 2 + 2 * features)
    counts, by_column, sums = np.hsplit(memory, [7, 7 + 3 * features])
    shared = 0
    if isinstance(step, Cycle):  # it has three rows for all columns, and two for each
        shared = sums.shape[1] // (3 + 2 * features) * 3
    for column, totals in enumerate(np.hsplit(sums[:, shared:], features)):
        own_lines = lines[:, :, [0, 1, 2 + column, 2 + features + column]]
        yield from (filled, own_lines.reshape(rows, 4 * learner.stretch))
        yield from (counts, by_column[:, column::features], sums[:, :shared], totals)


def _with_todays_banks(state: Any, restarts: bool) -> Any:
    """An `ObjectBank` used to count the restarts of all streams together. It may be deep inside.

    So may a chart's learned baseline, which kept no farthest sample. Its origin stands in for that.
    """
    match state:
        case (tuple([layout, name, size, first_only]), lane, wake) if (
            size - first_only == _LEARNED_CHARTS.get(name)
        ):
            widened_lane = np.insert(lane, FARTHEST, lane[:, ORIGIN], axis=1)
            return (layout, name, size + 1, first_only), widened_lane, wake
        case (list() as objects, int(), failures, error):
            return [_revived(stored, restarts) for stored in objects], {}, failures, error
        case (places, dict() as by_width):
            return places, {
                width: _with_todays_banks(section, restarts) for width, section in by_width.items()
            }
        case (step, behind):
            return step, _with_todays_banks(behind, restarts)
    return state


def _revived(stored: Any, restarts: bool) -> Any:
    """After each alarm, format 1 set the detector aside as the `suspect` of a stand-in."""
    from kmstream.detectors.engine.objects import UNMADE  # numba is slow to import

    suspect = getattr(stored, "suspect", None) if type(stored) is type(UNMADE) else None
    if suspect is None:
        return stored
    return UNMADE if restarts else suspect


def _as_compiled(objects: list[Any], template: Recursive, first_only: bool) -> object:
    """A built-in class used to run as one Python object a stream. This gives a `WidthBank`'s state.

    Raises if the state of one of the objects cannot be told.
    """
    from kmstream.detectors.engine.lanes import LaneBank
    from kmstream.detectors.engine.objects import is_done

    places, by_width = np.zeros((len(objects), 2), np.int64), dict[int, Any]()
    for row, stored in enumerate(objects):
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
        if (width := width_of(form)) not in by_width:
            shape, parameters = template.recursion(width)
            bank = LaneBank(shape, {0: (parameters, template.threshold)}, width, first_only)
            bank.open(np.arange(len(objects)), len(objects))
            by_width[width] = bank.saved(0)
        lane = by_width[width][1][row]
        lane[: len(numbers)] = numbers
        if is_done(stored):
            lane[-1] = np.inf  # a lane ends with the lowest threshold that has not alarmed
        places[row] = form, row
    return places, by_width
