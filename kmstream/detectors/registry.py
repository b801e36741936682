"""kmstream's own detectors and steps, by the names that specs and fingerprints know them by."""

from typing import TypeVar

Kind = TypeVar("Kind", bound=type)

PACKAGE = "kmstream.detectors"
REGISTRY: dict[str, type] = {}

# A user's code can capture or subclass these, and its stored digest then holds their paths.
# So they keep the modules that they had when digests were first stored.
_FIRST_MODULES = {
    **{name: f"builtin.{name}" for name in ("cusum", "ewma", "page_hinkley", "shiryaev_roberts")},
    **dict.fromkeys(["choose", "require"], "builtin.arguments"),
    **dict.fromkeys(["parse_spec", "parse_specs"], "specs.reading"),
    **dict.fromkeys(["CompiledStep", "PythonStep"], "steps.kinds"),
    **dict.fromkeys(["_Breaches", "_Repeats"], "steps.rules"),
    "VectorDetector": "builtin.vector",
    "default_sweep": "defaults",
}


def register(kind: Kind) -> Kind:
    REGISTRY[kind.__name__] = kind
    return kind


def is_registered(kind: object) -> bool:
    """A subclass is not registered, since it may behave in any way."""
    return REGISTRY.get(getattr(kind, "__name__", "")) is kind


def path(named: object) -> str:
    """The dotted name of a class or function. Ours keep theirs when they move to another file."""
    module, name = getattr(named, "__module__", None) or "", getattr(named, "__qualname__", "")
    if is_registered(named):
        module = PACKAGE
    elif module.startswith(PACKAGE) and name in _FIRST_MODULES:
        module = f"{PACKAGE}.{_FIRST_MODULES[name]}"
    return f"{module}.{name}"
