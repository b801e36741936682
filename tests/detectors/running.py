"""The two ways to run a detector, each giving the indices of its alarms."""

import numpy as np

from kmstream.detectors.banks import Banks
from kmstream.signals import is_alarm


def alone(detector, samples):
    alarms = []
    for index, x in enumerate(samples):
        detector.update(x)
        if detector.drift_detected:
            alarms.append(index)
    return alarms


def statistics(detector, samples):
    return [detector.update(x) or detector.statistic for x in samples]


def opened(templates, rows=1, first_only=False):
    banks = Banks(list(templates), first_only)
    banks.open(np.arange(rows))
    return banks


def signals(banks, values, rows=None):
    rows = np.zeros(len(values), np.int64) if rows is None else rows
    columns = banks.update_many(rows, values, np.arange(len(values)))
    return list(zip(*(column.tolist() for column in columns), strict=True))


def check(banks, values):
    banks.check(values, lambda: np.zeros(len(values), np.int64))


def in_bank(template, values):
    return [index for index, _, signal in signals(opened([template]), values) if is_alarm(signal)]


def shifting(length, features=None, seed=0):
    """Noise whose level moves every 150 samples."""
    random = np.random.default_rng(seed)
    levels = random.normal(0, 2, length // 150 + 1).repeat(150)[:length]
    if features is None:
        return levels + random.normal(size=length)
    return levels[:, None] + random.normal(size=(length, features))
