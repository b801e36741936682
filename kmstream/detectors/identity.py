"""Which templates are the same detector: for keeping a history, and for sharing work.

A fingerprint is text that is the same in every process. It has up to three parts, as in
`description #digest #py3.11:exact`. The digest is of the user's code and objects. The last part is
of what the digest overlooks, as one version of Python sees it. Stored counts are matched by their
fingerprints, so no part may change its form.
"""

import functools
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import MethodType
from typing import NamedTuple

import numpy as np
from river import base

from kmstream.detectors import migration
from kmstream.detectors.builtin.union import AnyOf
from kmstream.detectors.description import describe, show, spelled_out
from kmstream.detectors.digests import digest, exact_digest, is_disguised, is_importable
from kmstream.detectors.registry import is_registered, path
from kmstream.detectors.templates import PLAIN, Template, is_used, parameters, pipeline_parts
from kmstream.detectors.wrappers import External, Restarting

_PYTHON = f"py{sys.version_info.major}.{sys.version_info.minor}"
_EXTERNAL = f"{path(External)}()"
_EXACT = re.compile(r"(.*) #(py[\d.]+):(\w+\??)", re.DOTALL)


def fingerprint(template: Template) -> str:
    """
    >>> from river import drift
    >>> fingerprint(drift.ADWIN(delta=0.01))
    'river.drift.adwin.ADWIN(delta=0.01)'
    """
    # 0.1.0 restarted every such detector unasked, so the two must start with the same text.
    restarts = type(template) is Restarting and not isinstance(template.template, base.Base)
    if restarts:
        template = template.template
    text, parts = spelled_out(template), list(_unsaid(template))
    if trained := [part.scorer for part in parts if type(part) is _Trained]:
        text += f" trained {digest(trained)}"
    portable = [part for part in parts if type(part) not in (_Trained, _Disguised)]
    if portable or restarts:
        text += f" #{digest(portable)}"
    if restarts:
        text += " restarting"
    if exact := exact_digest([part for part in parts if type(part) is not _Trained]):
        text += f" #{_PYTHON}:{exact}"
    return text


class _Trained(NamedTuple):
    scorer: object


class _Disguised(NamedTuple):
    function: object


def _unsaid(value: object, is_template: bool = True) -> Iterator[object]:
    """The parts of a value that its text cannot pin down, and that the digests are of.

    Streams get unused copies of detectors and river objects, so of those only the class and the
    arguments count, and a scorer's training. Any other argument counts as it stands.
    """
    if isinstance(value, (*PLAIN, np.generic)) or is_registered(value):
        return
    description = describe(value)
    part = description.detector
    if description.layers:
        yield from _unsaid(part.template)
        for steps in description.rows_of_steps:
            yield from _unsaid_in(step.template for step in steps)
    elif type(value) is AnyOf:
        for member in value.members:
            yield from _unsaid(member)
    elif isinstance(value, list | tuple):
        yield from _unsaid_in(value)
    elif isinstance(value, base.Base) or (is_template and hasattr(type(value), "update")):
        if (scorer := part.trained) is not None:
            yield _Trained(scorer)
        if not _is_known(type(value)):
            yield type(value)
        arguments = parameters(value)
        if arguments is None:
            arguments = {**part.chosen, **pipeline_parts(value)}
            yield [show(argument) for argument in arguments.values()]
        yield from _unsaid_in(arguments.values())
    elif not is_registered(type(value)) and (is_template or not is_importable(value)):
        yield value
    elif is_disguised(value):
        yield _Disguised(value)


def _unsaid_in(arguments: Iterable[object]) -> Iterator[object]:
    for argument in arguments:
        yield from _unsaid(argument, is_template=False)


def _is_known(kind: type) -> bool:
    return is_registered(kind) or kind.__module__.startswith("river.")


class _Fingerprint(NamedTuple):
    portable: str  # the description and the digest
    as_object: str  # the same, but with a class written as the object that it makes
    python: str
    exact: str


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> _Fingerprint:
    match = _EXACT.fullmatch(text)
    portable, python, exact = match.groups() if match else (text, "", "")
    return _Fingerprint(portable, migration.as_object(portable), python, exact)


def same_detector(one: str, other: str) -> bool:
    """Whether two fingerprints agree in all the parts that both have."""
    first, second = _parsed(one), _parsed(other)
    if first.python == second.python and first.exact != second.exact:
        return False
    return _agree(first.portable, second.portable) or _agree(first.as_object, second.as_object)


def _agree(one: str, other: str) -> bool:
    return one == other or one.startswith(f"{other} #") or other.startswith(f"{one} #")


def _are_surely_same(one: str, other: str) -> bool:
    """Outside detectors all look alike, and so may detectors that hide part of their state."""
    first, second = _parsed(one), _parsed(other)
    is_telling = one != _EXTERNAL and not first.exact.endswith("?")
    return is_telling and (first.as_object, first.exact) == (second.as_object, second.exact)


def sources(stored: Mapping[str, str], wanted: Mapping[str, str]) -> list[str | None]:
    """For each wanted name and fingerprint, the stored name whose history it keeps, if any.

    A history goes to one detector at most, and to the one of its own name first. It goes to another
    name only if the fingerprints leave no doubt, or if 0.1.0 gave the same spec that shorter name.
    """
    old_names: dict[str, str] = {}
    unclaimed = dict(stored)

    def claim(belongs: Callable[[str, str], bool]) -> None:
        for name in wanted:
            if name not in old_names:
                old = next((old for old in unclaimed if belongs(old, name)), None)
                if old is not None:
                    old_names[name] = old
                    del unclaimed[old]

    def is_respelled(old: str, name: str) -> bool:
        is_candidate = old not in wanted and migration.is_former_name(old, stored[old], name)
        return is_candidate and same_detector(stored[old], wanted[name])

    claim(lambda old, name: old == name and same_detector(stored[old], wanted[name]))
    claim(is_respelled)
    claim(lambda old, name: _are_surely_same(stored[old], wanted[name]))
    return [old_names.get(name) for name in wanted]


def sharing_key(value: object) -> Hashable:
    """Equal for the same object, and for built-in or river objects with equal plain parameters.

    Work is shared by this key, and never by a fingerprint. It holds while the value is alive.
    """
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, digest(value)
    if isinstance(value, list | tuple):
        return tuple, *map(sharing_key, value)
    if isinstance(value, MethodType):  # each mention of a method makes a new object
        return MethodType, id(value.__func__), id(value.__self__)
    arguments = parameters(value) if _is_known(type(value)) else None
    if arguments is None or (hasattr(value, "score_one") and is_used(value)):
        return object, id(value)
    return type(value), *map(sharing_key, arguments.values())
