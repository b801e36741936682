"""Fits templates to normal data, after which they learn no more."""

import sys
from collections.abc import Hashable, Sequence
from itertools import zip_longest

import numpy as np

from kmstream.compiled import Floats
from kmstream.detectors.builtin.chart import Chart
from kmstream.detectors.identity import sharing_key
from kmstream.detectors.steps.chain import Chain, Step, Steps
from kmstream.detectors.sweeps import changed
from kmstream.detectors.templates import parameters
from kmstream.evaluation.naming import placed_steps
from kmstream.evaluation.parts import Normal
from kmstream.formatting import written


class Fitter:
    """Equal steps are fitted once, so that the settings behind them go on sharing them."""

    def __init__(
        self, streams: Sequence[Normal], columns: Sequence[str], max_gap: float | None
    ) -> None:
        times = [it.times for it in streams if it.times is not None] or None
        self._data, self._columns = ([it.values for it in streams], times, max_gap), columns
        gaps = np.concatenate([[], *map(np.diff, times or [])])
        self.step = float(f"{np.median(gaps[gaps > 0]):.2g}") if gaps.any() else 1  # the usual gap
        self._timed = times is not None
        self._steps: dict[Hashable, tuple[Step, ...]] = {}
        self._moments: dict[Hashable, dict[str, float]] = {}

    def length(self, size: float) -> float | str:
        return written(size) if self._timed else size

    def steps(self, *steps: Step) -> tuple[Step, ...]:
        if (key := sharing_key(steps)) not in self._steps:
            placed = placed_steps(steps, self._columns)
            fitted = Steps(placed).fit(*self._data).parts
            self._steps[key] = fitted if placed is steps else (steps[0], *fitted[1:])
        return self._steps[key]

    def template(self, template: object) -> object:
        """With its steps fitted, and a chart's mean and std if they were not given."""
        steps, detector = tuple[Step, ...](), template
        if type(template) is Chain:
            steps, detector = self.steps(*template.steps), template.detector
        given = (isinstance(detector, Chart) and parameters(detector)) or {}
        unknown = [name for name in ("mean", "std") if given.get(name, 0) is None]
        if unknown and given.get("rate") is None and given.get("llr") is None:
            moments = self.moments(*steps)
            detector = changed(detector, {name: moments[name] for name in unknown})
        return Chain(steps, detector) if steps else detector

    def moments(self, *fitted: Step) -> dict[str, float]:
        """The mean and std of these steps' output."""
        if (key := sharing_key(fitted)) not in self._moments:
            values, times, max_gap = self._data
            steps = Steps(placed_steps(fitted, self._columns))
            each = zip_longest(values, times or ())
            outputs: Floats = np.concatenate([steps.apply(*it, max_gap) for it in each]).ravel()
            if len(outputs := outputs[outputs == outputs]) < 2:
                raise ValueError("the data to fit on are too short: the steps give no output")
            mean = outputs.mean() if np.ptp(outputs) else outputs[0]
            std = max(np.sqrt(np.mean((outputs - mean) ** 2)), sys.float_info.min**0.5)
            self._moments[key] = {"mean": float(mean), "std": float(std)}
        return self._moments[key]
