"""Live Kaplan-Meier estimates of how good change detectors are.

Names load on first use, so that `import kmstream` does not pay for numba, river or Plotly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmstream import detectors, simulate
    from kmstream.advice import compare, recommend
    from kmstream.detectors import External, Restarting, Threshold, sweep
    from kmstream.evaluation.backtest import Backtest
    from kmstream.evaluation.evaluate import evaluate
    from kmstream.evaluation.result import Evaluation
    from kmstream.export import figures
    from kmstream.export.prometheus import Collector, serve_metrics
    from kmstream.fleet.workers import Workers
    from kmstream.monitor import (
        Batch,
        Edit,
        Incident,
        Monitor,
        Monitored,
        Pooled,
        RowError,
        Scores,
        Snapshot,
        score,
    )
    from kmstream.survival import Estimate, RiskSet

__all__ = [
    "Backtest",
    "Batch",
    "Collector",
    "Edit",
    "Estimate",
    "Evaluation",
    "External",
    "Incident",
    "Monitor",
    "Monitored",
    "Pooled",
    "Restarting",
    "RiskSet",
    "RowError",
    "Scores",
    "Snapshot",
    "Threshold",
    "Workers",
    "compare",
    "detectors",
    "evaluate",
    "figures",
    "recommend",
    "score",
    "serve_metrics",
    "simulate",
    "sweep",
]

_HOMES = {
    "advice": ["compare", "recommend"],
    "detectors": ["External", "Restarting", "Threshold", "sweep"],
    "evaluation.backtest": ["Backtest"],
    "evaluation.evaluate": ["evaluate"],
    "evaluation.result": ["Evaluation"],
    "export.prometheus": ["Collector", "serve_metrics"],
    "fleet.workers": ["Workers"],
    "monitor": [
        "Batch",
        "Edit",
        "Incident",
        "Monitor",
        "Monitored",
        "Pooled",
        "RowError",
        "Scores",
        "Snapshot",
        "score",
    ],
    "survival": ["Estimate", "RiskSet"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    if name == "figures":
        return importlib.import_module(f"{__name__}.export.figures")
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
