"""All the detectors of all the streams. A stream is a row: a small number, reused once closed."""

import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from kmstream.compiled import Ints
from kmstream.detectors.objects import ObjectBank
from kmstream.detectors.signals import ALARM, PAUSE, RESUME
from kmstream.detectors.templates import External

__all__ = ["ALARM", "PAUSE", "RESUME", "Banks"]


class Banks:
    """Detector `d` is `templates[d]`. With `first_only`, each stops at its first alarm on a row.

    A detector that raises signals PAUSE, is replaced, and signals RESUME at the next sample that
    it takes. There is no lock inside, and no sample may be missing.
    """

    def __init__(self, templates: Sequence[Any], first_only: bool) -> None:
        self._count = len(templates)
        self._size = 0
        self._objects = {
            d: ObjectBank(d, template, first_only)
            for d, template in enumerate(templates)
            if not isinstance(template, External)
        }

    @property
    def failures(self) -> list[int]:
        return [self._objects[d].failures if d in self._objects else 0 for d in range(self._count)]

    @property
    def errors(self) -> list[str | None]:
        return [self._objects[d].error if d in self._objects else None for d in range(self._count)]

    def open(self, rows: Ints) -> None:
        listed = rows.tolist()
        self._size = max(self._size, max(listed, default=-1) + 1)
        for bank in self._objects.values():
            bank.open(listed, self._size)

    def close(self, row: int) -> None:
        for bank in self._objects.values():
            bank.close(row)

    def check(self, values: Any) -> None:
        """Raises, changing nothing, if a built-in detector cannot take this batch."""

    def update(self, row: int, x: Any) -> Sequence[tuple[int, int]]:
        signals: tuple[tuple[int, int], ...] = ()
        for bank in self._objects.values():
            signals += bank.update(row, x)
        return signals

    def update_many(self, rows: Ints, values: Any) -> tuple[Ints, Ints, Ints]:
        if isinstance(values, np.ndarray):
            values = values.tolist() if values.ndim == 1 else list(values.copy())
        listed = rows.tolist()
        found = [n for bank in self._objects.values() for n in bank.update_many(listed, values)]
        index, detector, signal = np.array(found, np.int64).reshape(-1, 3).T.copy()
        return index, detector, signal

    def dump(self) -> list[bytes | None]:
        states: list[bytes | None] = []
        for d in range(self._count):
            try:
                states.append(
                    cloudpickle.dumps(self._objects[d].state() if d in self._objects else None)
                )
            except Exception:
                states.append(None)
        return states

    def load(self, detector: int, state: bytes | None, rows: Ints) -> bool:
        if state is None:
            return False
        try:
            if detector in self._objects:
                self._objects[detector].restore(pickle.loads(state), rows.tolist())
        except Exception:
            return False
        return True

    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps(self.__dict__))

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(pickle.loads(state))
