"""From a template to its spec."""

import re

from kmstream.detectors.captured import is_importable
from kmstream.detectors.description import Part, describe
from kmstream.detectors.identity import fingerprint
from kmstream.detectors.objects.threshold import Threshold
from kmstream.detectors.registry import PACKAGE, path
from kmstream.detectors.specs.reading import MAX_LENGTH
from kmstream.detectors.specs.syntax import write_value
from kmstream.detectors.steps.score import Score
from kmstream.detectors.templates import Template


def spec_of(template: Template) -> str:
    """The spec that makes `template`. Raises ValueError if text cannot say it.

    >>> from river import drift
    >>> spec_of(drift.ADWIN(delta=0.01))
    'river.drift.adwin.ADWIN:delta=0.01'
    """
    if not (spec := spec_or_nothing(template)):
        raise ValueError(f"no spec can make {fingerprint(template)}")
    return spec


def spec_or_nothing(template: Template) -> str:
    try:
        spec = _written(template)
    except ValueError:
        return ""
    return spec if len(spec) <= MAX_LENGTH else ""


def _written(template: Template) -> str:
    detector, layers = describe(template)
    spec = _written_part(detector)
    for steps in layers:
        if steps is not None:
            spec = " | ".join([*_written_steps(steps), spec])
        elif " | " in spec:
            raise ValueError("a spec cannot restart steps")
        else:
            spec = f"Restarting:{spec}"
    return spec


def _written_part(part: Part) -> str:
    if part.trained is not None:
        raise ValueError("text cannot say what a scorer has learned")
    kind, setting, is_whole = part.kind, dict(part.chosen), part.is_whole
    learns = hasattr(scorer := setting.get("scorer"), "score_one")
    if (kind is Threshold and learns) or (kind is Score and (learns or is_importable(scorer))):
        inner = Part.of(setting.pop("scorer"))
        kind, setting, is_whole = inner.kind, {**inner.chosen, **setting}, inner.is_whole
    name = path(kind).removeprefix(f"{PACKAGE}.")
    if not (is_whole and re.fullmatch(r"(?!__main__\.)[\w.]*\w", name)):
        raise ValueError(f"{name} cannot be made from its name and arguments")
    return ":".join([name, *(f"{key}={write_value(value)}" for key, value in setting.items())])


def _written_steps(steps: tuple[Part, ...]) -> list[str]:
    if not steps:
        return []
    file, stored = steps[0].template.source
    if file and tuple(step.template for step in steps[: len(stored)]) == stored:
        return [file, *_written_steps(steps[len(stored) :])]
    return [_written_part(steps[0]), *_written_steps(steps[1:])]
