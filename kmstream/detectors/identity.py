"""What a template is and how it is set, as text that is the same in every process.

A fingerprint has up to three parts: `description #digest #py3.11:exact`. The digest is of a user's
code and objects, and the last part of what the digest overlooks, as one version of Python sees it.
Stored counts are matched by fingerprints, so no part may change its form. Format 1 has only the
first, and format 2 the first two.
"""

import dis
import functools
import inspect
import numbers
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from datetime import timedelta
from types import FunctionType, MethodType
from typing import NamedTuple

import numpy as np
from river import base

from kmstream.detectors.captured import digest, exact_digest, is_disguised, is_importable
from kmstream.detectors.description import describe
from kmstream.detectors.objects.external import External
from kmstream.detectors.objects.restarting import Restarting
from kmstream.detectors.registry import PACKAGE, REGISTRY, is_registered, path
from kmstream.detectors.steps.chain import Step
from kmstream.detectors.templates import (
    PLAIN,
    Template,
    chosen_parameters,
    defaults_of,
    is_used,
    parameters,
)

_PYTHON = f"py{sys.version_info.major}.{sys.version_info.minor}"
_EXTERNAL = f"{path(External)}()"
_EXACT = re.compile(r"(.*) #(py[\d.]+):(\w+\??)", re.DOTALL)
# A class, perhaps with keywords, as `sweep` gives it.
_CLASS = re.compile(r"([\w.]+)\.(\w+)(?:\[\[\], \{([^{}<]*)\}\])?(?: #\w+)?( restarting)?")


def fingerprint(template: Template) -> str:
    """
    >>> from river import drift
    >>> fingerprint(drift.ADWIN(delta=0.01))
    'river.drift.adwin.ADWIN(delta=0.01)'
    """
    # This is how 0.1.0 ran such a template, so it keeps the history that 0.1.0 stored.
    restarts = type(template) is Restarting and not isinstance(template.template, base.Base)
    inner = template.template if restarts else template
    text, parts = _describe(inner), list(_unsaid(inner))
    if trained := [part.scorer for part in parts if type(part) is _Trained]:
        text += f" trained {digest(trained)}"
    unsaid = [part for part in parts if type(part) not in (_Trained, _Disguised)]
    if unsaid or restarts:
        text += f" #{digest(unsaid)}"
    if restarts:
        text += " restarting"
    if exact := exact_digest([part for part in parts if type(part) is not _Trained]):
        text += f" #{_PYTHON}:{exact}"
    return text


class _Trained(NamedTuple):
    scorer: object


class _Disguised(NamedTuple):
    function: object


class _Parts(NamedTuple):
    """A fingerprint, taken apart."""

    portable: str  # as it was written
    plain: str  # the same, but with a built-in or river class written as the object that it makes
    python: str
    exact: str

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def of(text: str) -> "_Parts":
        match = _EXACT.fullmatch(text)
        portable, python, exact = match.groups() if match else (text, "", "")
        return _Parts(portable, _as_object(portable), python, exact)


def _as_object(text: str) -> str:
    if not (match := _CLASS.fullmatch(text)):
        return text
    module, name, keywords, restarts = match.groups()
    is_river = module.startswith("river.")
    kind: Template = (
        getattr(sys.modules.get(module), name, None) if is_river else REGISTRY.get(name)
    )
    if not (callable(kind) and name[0].isupper() and (is_river or module == PACKAGE)):
        return text
    given = dict(item.partition(": ")[::2] for item in re.split(r", (?=\w+: )", keywords or ""))
    chosen = [
        f"{key}={given[key]}"
        for key, default in defaults_of(kind).items()
        if key in given and not (isinstance(default, PLAIN) and given[key] == show(default))
    ]
    # The description of any other object leaves things out, which only the digest has.
    if re.search(r"\w\.[A-Za-z_]", keywords or "") or given.keys() - {"", *defaults_of(kind)}:
        return text
    made = f"{module}.{name}({', '.join(chosen)})"
    return f"{path(Restarting)}(template={made})" if restarts else made


def same_detector(one: str, other: str) -> bool:
    """Whether two fingerprints agree in all the parts that both have."""
    ours, theirs = _Parts.of(one), _Parts.of(other)
    if ours.python == theirs.python and ours.exact != theirs.exact:
        return False
    return _agree(ours.portable, theirs.portable) or _agree(ours.plain, theirs.plain)


def _agree(one: str, other: str) -> bool:
    return one == other or one.startswith(f"{other} #") or other.startswith(f"{one} #")


def sources(stored: Mapping[str, str], wanted: Mapping[str, str]) -> list[str | None]:
    """For each wanted name and fingerprint, the stored name whose history it keeps, if any.

    A history goes to one detector at most: that of its own name first. It goes to another name
    only if the fingerprints leave no doubt, or if 0.1.0 gave the same spec that shorter name.
    """
    found: dict[str, str] = {}
    unclaimed = dict(stored)

    def claim(belongs: Callable[[str, str], bool]) -> None:
        for name in wanted:
            if name not in found:
                old = next((old for old in unclaimed if belongs(old, name)), None)
                if old is not None:
                    found[name] = old
                    del unclaimed[old]

    def is_respelled(old: str, name: str) -> bool:
        is_longer = name.endswith((f".{old}", f".{old})", f"({old})")) and old not in wanted
        is_first_format = " #" not in stored[old] and stored[old] != _EXTERNAL
        return is_longer and is_first_format and same_detector(stored[old], wanted[name])

    claim(lambda old, name: old == name and same_detector(stored[old], wanted[name]))
    claim(is_respelled)
    claim(lambda old, name: _is_surely(stored[old], wanted[name]))
    return [found.get(name) for name in wanted]


def _is_surely(one: str, other: str) -> bool:
    """Only its name tells an outside detector from another, or one whose state cannot be seen."""
    ours, theirs = _Parts.of(one), _Parts.of(other)
    is_telling = one != _EXTERNAL and not ours.exact.endswith("?")
    return is_telling and (ours.plain, ours.exact) == (theirs.plain, theirs.exact)


def sharing_key(value: object) -> Hashable:
    """Equal for the same object, and for built-in or river objects with equal plain parameters.

    Work is shared by this, and never by a fingerprint. It holds while the value is alive.
    """
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, digest(value)
    if isinstance(value, list | tuple):
        return tuple, *map(sharing_key, value)
    if isinstance(value, MethodType):  # each mention of a method makes a new object
        return MethodType, id(value.__func__), id(value.__self__)
    found = parameters(value) if _is_known(type(value)) else None
    if found is None or (hasattr(value, "score_one") and is_used(value)):
        return object, id(value)
    return type(value), *map(sharing_key, found.values())


def _is_known(kind: type) -> bool:
    return is_registered(kind) or kind.__module__.startswith("river.")


def show(value: object) -> str:
    """A value as people write it: 4 for 4.0, 0.3 for 0.1 + 0.2, and text without quotes."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.15g}s"
    return str(value) if isinstance(value, PLAIN) else _describe(value)


def _describe(value: object, depth: int = 8) -> str:
    def inner(item: object) -> str:
        return _describe(item, depth - 1) if depth else "..."

    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, PLAIN):
        return show(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{inner(k)}: {inner(v)}" for k, v in value.items())) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(inner, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inner, value)) + "]"
    if isinstance(value, functools.partial):
        return inner(value.func) + inner([value.args, value.keywords])
    if inspect.isfunction(value) and "<" in value.__qualname__:
        return path(value) + inner(_outline(value))
    if hasattr(value, "__qualname__"):
        return path(value)
    brief = _brief if isinstance(value, Step) else inner
    listed = ", ".join(f"{name}={brief(item)}" for name, item in chosen_parameters(value).items())
    return f"{path(type(value))}({listed})"


def _brief(value: object) -> str:
    """What a step has learned can be thousands of numbers, and those are left to the digest."""
    return "..." if isinstance(value, np.ndarray) else _describe(value)


def _outline(function: FunctionType) -> list[object]:
    """The names, plain values and operators of a lambda or closure, which has no name to go by."""
    code, seen = function.__code__, inspect.getclosurevars(function)
    values = [*code.co_consts, *(function.__defaults__ or ())]
    values += [value for _, value in sorted({**seen.globals, **seen.nonlocals}.items())]
    operators = [
        "-" if step.opname == "UNARY_NEGATIVE" else re.sub(r"[\w()\[\]]", "", step.argrepr)
        for step in dis.get_instructions(code)
        if step.opname in ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE")
    ]
    plain = [value for value in values if isinstance(value, str | numbers.Number)]
    return [*code.co_names, *plain, "".join(operators)]


def _unsaid(value: object, is_template: bool = True) -> Iterator[object]:
    """The parts that a description cannot pin down.

    Streams get unused copies of detectors and river objects, so of those only the class and the
    arguments count, and a scorer's training. Any other argument is used as it stands.
    """
    arguments: Mapping[str, object]
    if isinstance(value, (*PLAIN, np.generic)) or is_registered(value):
        return
    detector, layers = describe(value)
    if layers:
        yield from _unsaid(detector.template)
        for step in (step for steps in layers for step in steps or ()):
            yield from _unsaid(step.template, is_template=False)
        return
    if (scorer := detector.trained) is not None:
        yield _Trained(scorer)
    if isinstance(value, list | tuple):
        arguments = {str(place): item for place, item in enumerate(value)}
    elif isinstance(value, base.Base) or (is_template and hasattr(type(value), "update")):
        if not _is_known(type(value)):
            yield type(value)
        found = parameters(value)
        if found is None:
            steps = getattr(value, "steps", None) or getattr(value, "transformers", {})  # river's
            found = chosen_parameters(value) | (dict(steps) if isinstance(steps, Mapping) else {})
            yield [show(it) for it in found.values()]
        arguments = found
    else:
        if not is_registered(type(value)) and (is_template or not is_importable(value)):
            yield value
        elif is_disguised(value):
            yield _Disguised(value)
        return
    for item in arguments.values():
        yield from _unsaid(item, is_template=False)
