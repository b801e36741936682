"""One set of checks for every detector, built in or a user's own."""

import itertools
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from river import base

from kmstream import pickles
from kmstream.detectors.identity import fingerprint
from kmstream.detectors.templates import Template
from kmstream.detectors.timing import Clock
from kmstream.signals import is_alarm

_LONG = 1000
_ROW = np.arange(1)


def check_detector(
    template: Template,
    normal: Sequence[object] | None = None,
    changed: Sequence[object] | None = None,
    *,
    outliers: Sequence[float] = (1e3,),
) -> None:
    """Raises AssertionError, listing every fault, unless the detector is fit to run unattended.

    It must alarm on the `changed` samples when they follow the `normal` ones, also after a
    constant signal, a ramp or `outliers` of either sign. None of these may make it raise, or grow
    without bound. It must be repeatable, pickle mid-stream, and give the same alarms in bulk.

    By default `normal` is unit Gaussian noise, and `changed` jumps up by 10, then down. A binary
    detector gets rare errors, then many, then few.

    >>> from kmstream.detectors import CUSUM
    >>> check_detector(CUSUM())
    """
    random = np.random.default_rng(0)
    is_binary = isinstance(template, base.BinaryDriftDetector)
    if normal is None:
        normal = (random.random(_LONG) < 0.1 if is_binary else random.normal(size=_LONG)).tolist()
    if changed is None:
        jumps = np.repeat([10, -10], 200) + random.normal(size=400)
        changed = (random.random(400) < np.repeat([0.9, 0.1], 200) if is_binary else jumps).tolist()
    normal, changed = list(normal), list(changed)
    if not (normal and changed):
        raise ValueError("normal and changed each need some samples")
    faults = list(_consistency(template, normal + changed + normal + changed))
    for name, stress in _stresses(normal, is_binary, outliers):
        faults += _endurance(template, name, stress, normal, changed)
    if faults:
        raise AssertionError("\n- ".join([f"{fingerprint(template)}:", *dict.fromkeys(faults)]))


class _Trial:
    """One stream, handled as a monitor handles any Python detector."""

    def __init__(self, template: Template) -> None:
        from kmstream.detectors.engine.objects import ObjectBank  # numba is slow to import

        self.bank = ObjectBank(0, template, False, Clock(), {})
        self.bank.open(_ROW, 1)

    def alarms(self, samples: list[object]) -> list[int]:
        return [
            index
            for index, x in enumerate(samples)
            if any(is_alarm(signal) for _, signal in self.bank.update(0, x, None))
        ]

    def pickled(self) -> bytes:
        return pickles.dumps(self.bank.saved(0)) or b""


def _consistency(template: Template, samples: list[object]) -> Iterator[str]:
    from kmstream.detectors.banks import Banks

    expected = _Trial(template).alarms(samples)
    if _Trial(template).alarms(samples) != expected:
        yield "two fresh copies disagree: they share state, or are random without a seed"
        return
    banks = Banks([template], first_only=False)
    banks.open(_ROW)
    rows, ticks = np.zeros(len(samples), np.int64), np.arange(len(samples))
    index, _, signal = banks.update_many(rows, samples, ticks)
    if index[is_alarm(signal)].tolist() != expected:
        yield "its alarms differ in bulk"
    before, after, cut = _Trial(template), _Trial(template), len(samples) // 3
    early = before.alarms(samples[:cut])
    if not (state := before.pickled()):
        yield "it cannot be pickled, so a restart would lose its state"
        return
    after.bank.restore(0, pickle.loads(state), _ROW, _ROW)
    if early + [cut + index for index in after.alarms(samples[cut:])] != expected:
        yield "its alarms differ after pickling"


def _stresses(
    normal: list[Any], is_binary: bool, outliers: Sequence[float]
) -> Iterator[tuple[str, list[object]]]:
    """Named runs of samples that a detector must get over."""

    def like(value: float) -> object:
        if isinstance(normal[0], dict):
            return dict.fromkeys(normal[0], value)
        return np.full(len(normal[0]), value) if np.ndim(normal[0]) else value

    yield "normal samples", list(itertools.islice(itertools.cycle(normal), 4 * _LONG))
    yield "a constant signal", [normal[0]] * 4 * _LONG
    if not is_binary:
        yield "a ramp", [like(float(height)) for height in range(4 * _LONG)]
        for huge in [*outliers, *(-outlier for outlier in outliers)]:
            yield f"a value of {huge:g}", [*normal[:3], like(huge)]
            yield f"a value of {huge:g}", [*normal, like(huge)]
            yield f"values of ±{abs(huge):g}", normal + [like(huge), like(-huge), like(huge)] * 5


def _endurance(
    template: Template, name: str, stress: list[object], normal: list[object], changed: list[object]
) -> Iterator[str]:
    trial, sizes = _Trial(template), []
    for start in range(0, len(stress), _LONG // 4):
        trial.alarms(stress[start : start + _LONG // 4])
        sizes.append(len(trial.pickled()))
    if len(stress) >= 4 * _LONG and min(sizes[-2:]) > 2 * max(sizes[:4]) + 1000:
        yield f"its state keeps growing on {name}"
    trial.alarms(normal)
    if not trial.alarms(changed):
        yield f"it misses the change after {name}"
    if error := trial.bank.failures()[0][1]:
        yield f"it raises on or after {name}: {error}"
