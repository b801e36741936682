"""Opens pickles from earlier releases, which name classes and functions by where they were then."""

import io
import pickle
from typing import Any

import cloudpickle

# A module, or one name in it, and the module that it is in now.
MOVED = {
    **{
        f"kmstream.detectors.{name}": f"kmstream.detectors.builtin.{name}"
        for name in ("cusum", "ewma", "npfocus", "page_hinkley", "shiryaev_roberts", "window")
    },
    "kmstream.detectors.chart": "kmstream.detectors.builtin.chart",
    "kmstream.detectors.lanes": "kmstream.detectors.engine.lanes",
    "kmstream.detectors.models": "kmstream.detectors.builtin.baselines",
    "kmstream.detectors.objects": "kmstream.detectors.objects.bank",
    "kmstream.detectors.recursion": "kmstream.detectors.engine.recursion",
    "kmstream.detectors.templates.External": "kmstream.detectors.objects.external",
    "kmstream.detectors.threshold": "kmstream.detectors.objects.threshold",
}
# A name that is gone, and the module and name that stand for it.
RENAMED: dict[str, tuple[str, str]] = {
    "kmstream.detectors.rearming.Rearming": ("types", "SimpleNamespace"),
    "kmstream.detectors.used_keys.UsedKeys": ("types", "SimpleNamespace"),
    "kmstream.runs.rules.Rules": ("kmstream.runs.rules", "RunRules"),
    "kmstream.runs.window.Window": ("kmstream.runs.recent", "RecentWindow"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"
        module = MOVED.get(full) or MOVED.get(module, module)
        return super().find_class(*RENAMED.get(full, (module, name)))


def loads(data: bytes) -> Any:
    """As `pickle.loads`, so only for data that you trust."""
    return _Unpickler(io.BytesIO(data)).load()


def dumps(value: object) -> bytes | None:
    """Lambdas and all; or None if it cannot be pickled."""
    try:
        return bytes(cloudpickle.dumps(value))
    except MemoryError:
        raise
    except Exception:  # a user's object can refuse in any way
        return None
