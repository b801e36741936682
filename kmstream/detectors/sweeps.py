"""Named templates for each combination of parameters, and a sweep for those who choose none."""

import functools
import inspect
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from kmstream.capacity import MAX_DETECTORS
from kmstream.detectors.builtin.base import BuiltIn, Recursive
from kmstream.detectors.builtin.chart import CUSUM, EWMA, PageHinkley
from kmstream.detectors.builtin.window import Window
from kmstream.detectors.description import Part, describe, label
from kmstream.detectors.digests import digest
from kmstream.detectors.readings import as_rows
from kmstream.detectors.registry import is_registered
from kmstream.detectors.templates import PLAIN, Template, fresh, is_factory, parameters
from kmstream.detectors.wild import without_wild
from kmstream.detectors.wrappers import Threshold

_RUNGS = 8  # one vector instruction runs this many
_LEAST_SAMPLES, _MOST_SAMPLES, _MOST_NUMBERS = 100, 50_000, 200_000
_MOST_COVARIED = 16  # with more features, a covariance needs too long a window
_DECADE = 1, 1.2, 1.5, 1.8, 2, 2.2, 2.5, 2.8, 3, 3.2, 3.5, 4, 4.5, 5, 5.5, 6, 7, 8, 9


def sweep(template: Template, **lists: object) -> dict[str, Template]:
    """One named template for each combination of the listed values.

    >>> from river import drift
    >>> list(sweep(drift.PageHinkley(), threshold=[20, 50], mode="up"))
    ['PageHinkley(threshold=20, mode=up)', 'PageHinkley(threshold=50, mode=up)']
    """
    settings, description = combinations(lists), describe(template)
    detector = description.detector.template
    kind = getattr(detector, "__name__", type(detector).__name__)
    names = [description.text(label(kind, setting), _step_labels) for setting in settings]
    if len(set(names)) < len(names):  # the methods of two models, say, are written alike
        names = [
            f"{name} #{digest(setting)[:6]}" if _has_code(setting) else name
            for name, setting in zip(names, settings, strict=True)
        ]
    if len(set(names)) < len(names) and any(map(_has_code, settings)):  # even their digests agree
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return {name: changed(template, setting) for name, setting in zip(names, settings, strict=True)}


def _has_code(setting: Mapping[str, object]) -> bool:
    return not all(isinstance(value, PLAIN) for value in setting.values())


def _step_labels(steps: tuple[Part, ...]) -> list[str]:
    """A fitted step shows a short digest in place of its model."""
    labels = []
    for step in steps:
        model = {key: value for key, value in step.chosen.items() if isinstance(value, np.ndarray)}
        shown = {key: value for key, value in step.chosen.items() if key not in model}
        if model:
            shown["fitted"] = digest(model)[:6]
        labels.append(label(step.kind.__name__, shown))
    return labels


def changed(template: Template, setting: Mapping[str, object]) -> Template:
    """A template like this one, whose detector has these parameters changed."""
    description = describe(template)
    return description.around(_changed_detector(description.detector.template, setting))


def _changed_detector(template: Template, setting: Mapping[str, object]) -> Template:
    if inspect.isclass(template) and issubclass(template, BuiltIn):
        # A chart that cannot be compiled stays a factory, as its stored fingerprint says that.
        compiles = is_registered(template) and not any(map(callable, setting.values()))
        if compiles or not issubclass(template, Recursive):
            return template(**setting)
    if is_factory(template):
        return functools.partial(template, **setting)
    name, arguments = type(template).__name__, parameters(template)
    if arguments is None:
        raise TypeError(f"{name} does not keep its arguments by name: sweep the class instead")
    if unknown := setting.keys() - arguments.keys():
        raise TypeError(f"{name} has no parameter {min(unknown)!r}; it has {', '.join(arguments)}")
    # Thresholds share the work of a scorer only if it is the same object.
    shared = {"scorer"} if isinstance(template, Threshold) else set()
    copies = {key: value if key in shared else fresh(value) for key, value in arguments.items()}
    return type(template)(**copies | dict(setting))


def combinations(lists: Mapping[str, object]) -> list[dict[str, object]]:
    """Every choice of one value from each list. A lone value counts as a list of one."""
    choices = []
    for name, given in lists.items():
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        values = list(itertools.islice(listed, MAX_DETECTORS + 1))
        if not values:
            raise ValueError(f"{name} has no values to sweep")
        choices.append([v.item() if isinstance(v, np.generic) else v for v in values])
    require_few(math.prod(map(len, choices)))
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*choices)]


def require_few(settings: int) -> None:
    if settings > MAX_DETECTORS:
        raise ValueError(f"a sweep can have at most {MAX_DETECTORS:,} settings")


def default_sweep(samples: object = None) -> dict[str, Template]:
    """Named templates whose thresholds go from many alarms on `samples` to none.

    `samples` are numbers or vectors from one stream, in order; missing and wild readings are
    skipped. Without them, the set is of detectors that learn their own scale. Each name is a spec.

    >>> list(default_sweep())[:2]
    ['CUSUM(threshold=4)', 'CUSUM(threshold=6)']
    """
    values = as_rows([] if samples is None else samples)
    features = values.shape[1]
    most = min(_MOST_SAMPLES, max(_MOST_NUMBERS // features, 1000))
    values = without_wild(values[np.isfinite(values).any(axis=1)][:most])
    values = values[np.isfinite(values).any(axis=1)]
    if features > 1:
        sensors = [column[np.isfinite(column)] for column in values.T]
        spread = sum(_noise(readings) for readings in sensors if len(readings)) or features
        shifts = _spaced(Window(), values, spread / 2, width=40, cost="l1")
        if features > _MOST_COVARIED:
            return shifts | _spaced(Window(), values, spread / 2, width=12, cost="l1")
        width = max(40, 4 * features)
        return shifts | _spaced(Window(), values, features, width=width, cost="normal")
    if len(values) < _LEAST_SAMPLES or values.min() == values.max():
        return {
            **sweep(CUSUM(), threshold=[4, 6, 8, 12, 20, 50, 150, 500]),
            **sweep(EWMA(), threshold=[2.5, 3, 3.5, 4, 5, 8, 15, 40]),
        }
    noise = _noise(values[:, 0])
    return {
        **_spaced(CUSUM(), values, 3),
        **_spaced(EWMA(), values, 2),
        **_spaced(PageHinkley(), values, 3 * noise, delta=float(f"{noise / 2:.1g}")),
    }


def _noise(series: NDArray[np.float64]) -> float:
    """The standard deviation from step to step. Shifts, outliers and ties move it little."""
    steps = np.abs(np.diff(series.clip(-1e290, 1e290)))
    if not steps.any():
        return 1.0
    usual = np.quantile(steps[steps > 0], 0.95, method="lower")
    return max(float(np.minimum(steps / usual, 1).mean() * usual) / 1.1, 1e-290)


def _spaced(
    template: Template, values: NDArray[np.float64], lowest: float, **setting: object
) -> dict[str, Template]:
    """Tries round thresholds, and keeps those evenly spaced along the curve of their alarms."""
    from kmstream.detectors.banks import Banks  # numba is slow to import

    least_power = int(np.floor(np.log10(lowest)))
    powers = range(least_power, least_power + 7)
    tried = np.array([float(f"{digits}e{power}") for power in powers for digits in _DECADE])
    tried = tried[tried >= lowest]
    banks = Banks(list(sweep(template, **setting, threshold=tried).values()), first_only=False)
    banks.open(np.arange(1))
    rows, ticks = np.zeros(len(values), np.int64), np.arange(len(values))
    _, alarmed, _ = banks.update_many(rows, values, ticks)
    alarms = np.bincount(alarmed, minlength=len(tried))

    # Start where alarms stop being as frequent as they can be. End well past the last of them,
    # since the samples may be a small and calm part of the data.
    first = min(int(np.argmax(alarms <= 0.8 * alarms[0])), len(tried) - 4 * _RUNGS)
    quiet = min(max(int(alarms.argmin()) + 1, first + _RUNGS), len(tried) - 2)
    along = np.log(tried) - np.log1p(np.minimum.accumulate(alarms))
    kept = [first]
    for left in range(_RUNGS - 2, 0, -1):
        aim = along[kept[-1]] + (along[quiet] - along[kept[-1]]) / left
        choices = along[kept[-1] + 1 : quiet + 2 - left]
        kept.append(kept[-1] + 1 + int(np.abs(choices - aim).argmin()))
    kept.append(min(quiet + len(_DECADE) // 2, len(tried) - 1))
    return sweep(template, **setting, threshold=tried[kept])
