"""Opens pickles from earlier releases, which name classes and functions by where they were then."""

import io
import pickle
import sys
from typing import Any

import cloudpickle

# Each module of today, and the former modules whose contents it has.
_MERGED = {
    "detectors.builtin.baselines": ["detectors.models"],
    "detectors.builtin.chart": [
        "detectors.chart",
        "detectors.cusum",
        "detectors.ewma",
        "detectors.page_hinkley",
        "detectors.shiryaev_roberts",
        "detectors.builtin.cusum",
        "detectors.builtin.ewma",
        "detectors.builtin.page_hinkley",
        "detectors.builtin.shiryaev_roberts",
    ],
    "detectors.builtin.base": ["detectors.builtin.arguments", "detectors.builtin.vector"],
    "detectors.builtin.limit": ["detectors.steps.rules"],
    "detectors.builtin.npfocus": ["detectors.npfocus"],
    "detectors.builtin.window": ["detectors.window"],
    "detectors.engine.lanes": ["detectors.lanes"],
    "detectors.engine.objects": ["detectors.objects.bank"],
    "detectors.engine.recursion": ["detectors.recursion", "detectors.engine.bounds"],
    "detectors.specs": ["detectors.specs.reading"],
    "detectors.steps.chain": ["detectors.steps.kinds"],
    "detectors.steps.distances": ["detectors.steps.whiten"],
    "detectors.steps.simple": [
        f"detectors.steps.{step}" for step in ("column", "lags", "rate", "score", "smooth")
    ],
    "detectors.sweeps": ["detectors.defaults"],
    "detectors.wrappers": [
        "detectors.threshold",
        "detectors.objects",
        "detectors.objects.external",
        "detectors.objects.restarting",
        "detectors.objects.scoring",
        "detectors.objects.threshold",
        "detectors.objects.warnings",
    ],
    "monitor.scores": ["monitor.ladders"],
    "runs.tally": ["runs.recent"],
    "survival.area": ["survival.interval"],
    "survival.counts": ["survival.curve"],
    "survival.estimate": ["survival.extrapolation"],
    "survival.fleet": ["survival.resampling"],
}
MOVED = {f"kmstream.{old}": f"kmstream.{new}" for new, olds in _MERGED.items() for old in olds}

# A name that has changed or has left its module, and the name that stands for it.
RENAMED = {
    "kmstream.detectors.objects._StandIn": "kmstream.detectors.engine.objects._StandIn",
    "kmstream.detectors.rearming.Rearming": "types.SimpleNamespace",
    "kmstream.detectors.templates.External": "kmstream.detectors.wrappers.External",
    "kmstream.detectors.used_keys.UsedKeys": "types.SimpleNamespace",
    "kmstream.runs.rules.Rules": "kmstream.runs.rules.RunRules",
    "kmstream.runs.window.Window": "kmstream.runs.tally.RecentWindow",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if renamed := RENAMED.get(f"{module}.{name}"):
            module, _, name = renamed.rpartition(".")
        return super().find_class(MOVED.get(module, module), name)


def alias_moved_modules(package: str) -> None:
    """Lets `pickle.loads` itself find the package's moved modules, as far as they are imported.

    Users pickle a detector, or a `Pooled` with its detector, and that never comes through `loads`.
    """
    for old, new in MOVED.items():
        if old.startswith(package) and new in sys.modules:
            sys.modules.setdefault(old, sys.modules[new])


def loads(data: bytes) -> Any:
    """As `pickle.loads`, so only for data that you trust."""
    return _Unpickler(io.BytesIO(data)).load()


def dumps(value: object) -> bytes | None:
    """Pickles lambdas too. Returns None if the value cannot be pickled."""
    try:
        return bytes(cloudpickle.dumps(value))
    except MemoryError:
        raise
    except Exception:  # a user's object can refuse in any way
        return None
