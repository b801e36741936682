"""The detectors that are given for an evaluation, by name."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from kmstream import detectors
from kmstream.detectors.identity import sharing_key

# A template is any detector, or a function that makes one.
Choice: TypeAlias = Mapping[str, object] | Sequence[object] | str | object


def named(choice: Choice) -> dict[str, object]:
    """From a spec, a template, templates by name, or a list of any of those."""
    chosen: dict[str, object] = {}
    for given in choice if isinstance(choice, list | tuple) else [choice]:
        for name, template in _templates(given).items():
            if isinstance(template, detectors.External):
                raise ValueError("External raises no alarms; `kmstream score` takes recorded ones")
            # Two templates given without names may be of one class, and be described alike.
            full_name = detectors.fingerprint(template)
            numbered = (f"{full_name} ({number})" for number in itertools.count(2))
            for free in itertools.chain([name, full_name], numbered):
                if free not in chosen or _is_repeat(chosen[free], template, given):
                    chosen[free] = template
                    break
    return chosen


def _is_repeat(earlier: object, template: object, given: object) -> bool:
    if isinstance(given, str):  # a spec makes a new object each time
        return detectors.fingerprint(earlier) == detectors.fingerprint(template)
    return sharing_key(earlier) == sharing_key(template)


def _templates(given: object) -> Mapping[str, object]:
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, str):
        return {getattr(given, "__name__", type(given).__name__): given}
    return detectors.parse_spec(given)
