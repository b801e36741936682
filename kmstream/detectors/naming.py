"""Names the detectors that are given without names."""

import itertools
from collections.abc import Mapping

from kmstream.detectors.identity import fingerprint, sharing_key
from kmstream.detectors.specs import parse_spec


def named(choice: object) -> dict[str, object]:
    """Templates by name, from a spec, a template, templates by name, or a list of any of those."""
    templates: dict[str, object] = {}
    for given in choice if isinstance(choice, list | tuple) else [choice]:
        # A spec makes a new object each time, so only its description can tell a repeat.
        identity = fingerprint if isinstance(given, str) else sharing_key
        for name, template in _templates(given).items():
            # Two templates given without names may be of one class, and be described alike.
            full_name = fingerprint(template)
            numbered = (f"{full_name} ({number})" for number in itertools.count(2))
            for free in itertools.chain([name, full_name], numbered):
                if free not in templates or identity(templates[free]) == identity(template):
                    templates[free] = template
                    break
    return templates


def _templates(given: object) -> Mapping[str, object]:
    if isinstance(given, Mapping):
        return given
    if isinstance(given, str):
        return parse_spec(given)
    return {getattr(given, "__name__", type(given).__name__): given}
