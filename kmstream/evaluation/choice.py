"""The detectors that are given for an evaluation: their names, and the columns that they name."""

import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from kmstream.detectors import Column, External, fingerprint, naming
from kmstream.detectors.steps.chain import Chain, Step
from kmstream.formatting import listed
from kmstream.inputs.options import option

# A template is any detector, or a function that makes one.
Choice: TypeAlias = Mapping[str, object] | Sequence[object] | str | object
Templates: TypeAlias = Mapping[str, object]


def named(choice: Choice) -> dict[str, object]:
    """Templates by name, from a spec, a template, templates by name, or a list of any of those."""
    templates = naming.named(choice)
    if any(isinstance(template, External) for template in templates.values()):
        raise ValueError("External raises no alarms; `kmstream score` takes recorded ones")
    return templates


def with_pair(choice: Choice, pair: Sequence[str]) -> tuple[Templates, list[str]]:
    """The templates, and the names of two to compare. A spec in `pair` joins the templates."""
    if len(pair) not in (0, 2):
        raise ValueError(f"{option('compare')} needs two settings, not {len(pair)}")
    templates = {} if choice is None else named(choice)
    names = []
    for text in pair:
        if text in templates:
            names.append(text)
            continue
        setting = _one_setting(text, templates)
        wanted = fingerprint(*setting.values())
        if wanted not in map(fingerprint, templates.values()):
            templates = named([templates, setting])
        names.append(next(name for name in templates if fingerprint(templates[name]) == wanted))
    return templates, names


def _one_setting(spec: str, templates: Templates) -> Templates:
    try:
        settings = named(spec)
    except ValueError as error:
        known = f" ({listed(map(repr, templates))})" if templates else ""
        problem = f"{spec!r} is no detector's name{known}, and no spec: {error}"
        raise ValueError(f"{option('compare')}: {problem}") from None
    if len(settings) > 1:
        raise ValueError(f"{option('compare')}: {spec!r} is {len(settings)} settings, not one")
    return settings


def for_vectors(templates: Templates, columns: Sequence[str]) -> Templates:
    """A template may name its columns, as for dicts. In a vector, they must go by their places."""
    # Settings that share their steps must go on sharing them.
    placed = functools.cache(lambda steps: steps_for_vectors(steps, columns))
    converted = dict(templates)
    for name, template in templates.items():
        if type(template) is Chain:
            converted[name] = Chain(placed(template.steps), template.detector)
    return converted


def steps_for_vectors(steps: tuple[Step, ...], columns: Sequence[str]) -> tuple[Step, ...]:
    """Returns `steps` itself if they name no column."""
    if not steps or not isinstance(first := steps[0], Column):
        return steps
    names = [key for key in first.keys if isinstance(key, str)]
    if not names:
        return steps
    if unknown := [repr(name) for name in names if name not in columns]:
        raise ValueError(f"Column names {listed(unknown)}, which {option('value')} lacks")
    places = [columns.index(key) if isinstance(key, str) else key for key in first.keys]
    return (Column(places), *steps[1:])
