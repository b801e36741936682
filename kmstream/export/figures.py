"""The report's figures, for a notebook. Each takes a snapshot, scores, or scores by name.

>>> import kmstream as km
>>> monitor = km.Monitor(km.sweep(km.Threshold(abs, threshold=3), threshold=[2, 3]))
>>> monitor.mark_change("pump-7", at=4)
>>> _ = monitor.update_many("pump-7", [0, 2.5, 0, 0, 2.5, 4])
>>> km.figures.tradeoff(monitor.snapshot()).layout.yaxis.title.text
'Time undetected, up to 1 (samples)'
"""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from kmstream.advice.assessment import Detectors
from kmstream.advice.standings import Questions, Standings
from kmstream.export.plots import scores as plots
from kmstream.export.plots.signal import Signal, signal_plot
from kmstream.export.plots.style import Plot
from kmstream.monitor import Monitor, Scores
from kmstream.monitor.rows import Name
from kmstream.runs import clock
from kmstream.runs.clock import Length

if TYPE_CHECKING:  # Plotly is imported when first needed
    from plotly.graph_objects import Figure

__all__ = ["Signal", "baselines", "signal", "survival", "tradeoff"]


def tradeoff(
    snapshot: Detectors | Scores,
    min_arl: Length | None = None,
    *,
    fleet: bool = False,
    deadline: Length | None = None,
    extrapolated: bool | None = None,
) -> "Figure":
    """Time undetected against the ARL, with intervals, misses and what chance can reach.

    `min_arl` adds the target and the recommendation. `extrapolated=False` draws the KM-ARL, as far
    as it was watched. With no labelled change there are no delays, and this shows the ARLs alone.
    """
    standings = Standings(_named(snapshot), Questions(min_arl, fleet, deadline))
    return _figure(plots.tradeoff(standings, extrapolated is not False))


def survival(snapshot: Detectors | Scores, runs: Literal["clean", "delays"] = "clean") -> "Figure":
    """Survival curves. Up to 8 detectors also get bands, numbers at risk and, if few, the runs."""
    return _figure(plots.survival(_named(snapshot), runs))


def baselines(snapshot: Detectors | Scores) -> "Figure":
    """The Kaplan-Meier estimates beside the plain averages (LB)."""
    return _figure(plots.baselines(_named(snapshot)))


def signal(
    monitor: Monitor, stream: Name, values: ArrayLike = (), times: ArrayLike | None = None
) -> "Figure":
    """A stream's alarms and labels, under its `values` if given: a monitor keeps no samples.

    The first detector's alarms are also marked on the values.
    """
    y = np.asarray(values, float)
    if y.ndim != 1:
        raise ValueError("values must be one number a sample; of vectors, choose a column")
    x = np.arange(len(y), dtype=float)
    if monitor.settings.timed and len(y):
        x = clock.epoch_seconds(clock.time_ticks(times))
    if len(x) != len(y):
        raise ValueError(f"there are {len(x)} times for {len(y)} samples")
    drawn = Signal.of(monitor, stream, x, y, monitor.detectors)
    return _figure(signal_plot(drawn, monitor.settings, next(iter(monitor.detectors))))


def _named(snapshot: Detectors | Scores) -> Detectors:
    return {"detector": snapshot} if isinstance(snapshot, Scores) else snapshot


def _figure(plot: Plot) -> "Figure":
    from plotly import graph_objects

    return graph_objects.Figure(plot).update_layout(template="none")
