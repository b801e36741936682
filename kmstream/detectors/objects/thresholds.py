"""Thresholds on one scorer, which scores each sample once for them all."""

from collections.abc import Mapping

from kmstream.compiled import Ints
from kmstream.detectors.engine.states import Signals
from kmstream.detectors.objects.bank import DONE, ObjectBank, is_done
from kmstream.detectors.objects.threshold import Threshold
from kmstream.detectors.templates import Detector
from kmstream.detectors.timing import Clock
from kmstream.signals import ALARM


class ThresholdBank(ObjectBank):
    """Each stream runs the lowest. When that alarms, its score says which others do.

    A detector's stored state is what it would be in a bank of its own.
    """

    def __init__(
        self,
        templates: Mapping[int, Threshold],
        first_only: bool,
        clock: Clock,
        seeds: Mapping[int, int],
    ) -> None:
        lowest = min(templates, key=lambda d: templates[d].threshold)
        super().__init__(lowest, templates[lowest], first_only, clock, seeds)
        self.detectors = list(templates)
        self._heights = {d: it.threshold for d, it in templates.items()}
        self._finished: dict[int, set[int]] = {}  # by row, with `first_only`

    def open(self, rows: Ints, size: int) -> None:
        super().open(rows, size)
        for row in self._finished.keys() & rows.tolist():
            del self._finished[row]

    def _alarm(self, row: int, detector: Detector) -> Signals:
        above = [d for d, _ in self._all(row, ALARM) if detector.statistic > self._heights[d]]
        if self._first_only:
            self._finished.setdefault(row, set()).update(above)
            if len(self._finished[row]) == len(self.detectors):
                self._objects[row] = DONE
        return tuple([(d, ALARM) for d in above])

    def _all(self, row: int, signal: int) -> Signals:
        finished = self._finished.get(row, ())
        return tuple([(d, signal) for d in self.detectors if d not in finished])

    def saved(self, detector: int) -> tuple[list[Detector], dict[int, int], int, str | None]:
        objects, restarted, count, last = super().saved(detector)
        finished = {row for row, those in self._finished.items() if detector in those}
        objects = [DONE if row in finished else it for row, it in enumerate(objects)]
        return objects, restarted, count, last

    def _put(self, detector: int, row: int, stored: Detector) -> None:
        if is_done(stored):
            self._finished.setdefault(row, set()).add(detector)
            return
        self._finished.get(row, set()).discard(detector)
        if isinstance(stored, Threshold):
            stored.threshold = min(self._heights.values())
        self._objects[row] = stored
