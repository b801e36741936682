"""Detectors as text, for the command line and configuration files.

A spec is a built-in name or an import path, then parameters, where a list sweeps:
`river.drift.PageHinkley:threshold=20,50:delta=0.01`. The form that names have,
`CUSUM(threshold=4, side=upper)`, is read too.
"""

import contextlib
import difflib
import functools
import inspect
import pkgutil
import re
from typing import Any

from kmstream import detectors
from kmstream.detectors.templates import (
    External,
    chosen_parameters,
    fingerprint,
    is_factory,
    label,
    maker,
    path,
    settings,
    show,
    sweep,
)
from kmstream.detectors.threshold import Threshold

MAX_LENGTH = 20_000
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_spec(spec: str) -> dict[str, Any]:
    """The named templates that `spec` stands for. Any fault in it raises ValueError.

    It imports and runs the code that the spec names, so take specs only from those who may.

    >>> list(parse_spec("river.drift.PageHinkley:threshold=20,50:delta=0.01"))
    ['PageHinkley(threshold=20, delta=0.01)', 'PageHinkley(threshold=50, delta=0.01)']
    """
    if len(spec) > MAX_LENGTH:
        raise ValueError(f"a detector spec can have at most {MAX_LENGTH:,} characters")
    try:
        name, lists = _split(spec.strip())
        return _templates(_find(name), lists)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # the named code may exit, or panic in Rust
        shown = spec if len(spec) <= 80 else spec[:77] + "..."
        raise ValueError(f"detector {shown!r}: {str(error) or type(error).__name__}") from error


def spec_of(template: Any) -> str:
    """The spec that makes `template`. Raises ValueError if text cannot say it.

    >>> from river import drift
    >>> spec_of(drift.ADWIN(delta=0.01))
    'river.drift.adwin.ADWIN:delta=0.01'
    """
    if isinstance(template, functools.partial):
        named, setting = template.func, template.keywords
    elif is_factory(template):
        named, setting = template, {}
    elif isinstance(template, Threshold):
        named = type(template.scorer)
        setting = chosen_parameters(template.scorer) | {"threshold": template.threshold}
    else:
        named, setting = type(template), chosen_parameters(template)
    name = path(named).removeprefix(f"{__package__}.")
    spec = ":".join([name, *(f"{key}={show(value)}" for key, value in setting.items())])
    with contextlib.suppress(ValueError):
        if all(isinstance(value, int | float | str | None) for value in setting.values()):
            parse_spec(spec)
            return spec
    raise ValueError(f"no spec can make {fingerprint(template)}")


def _split(spec: str) -> tuple[str, dict[str, list[Any]]]:
    name, bracket, inside = spec.partition("(")
    if bracket and inside.endswith(")") and ":" not in name:
        parts = re.split(r",(?=[^,=]*=)", inside[:-1])
    else:
        name, *parts = spec.split(":")
    lists: dict[str, list[Any]] = {}
    for part in filter(str.strip, parts):
        key, equals, listed = map(str.strip, part.partition("="))
        if not equals or not key.isidentifier():
            raise ValueError(f"expected NAME=VALUE, not {part[:40]!r}")
        if "=" in listed:
            raise ValueError("put ':' between parameters, and ',' between one parameter's values")
        if key in lists:
            raise ValueError(f"{key} is given twice")
        lists[key] = [_value(text) for text in listed.strip("[]").split(",") if text.strip()]
    return name.strip(), lists


def _value(text: str) -> Any:
    text = text.strip()
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text.strip("'\""))


def _find(name: str) -> Any:
    if "." in name:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError("expected an import path such as river.drift.ADWIN, then :NAME=VALUE")
        return pkgutil.resolve_name(name)
    known = [n for n in detectors.__all__ if n[0].isupper() and n != "Threshold"]
    by_key = {n.lower(): n for n in known}
    key = re.sub("[-_ ]", "", name.lower())
    if key in by_key:
        return getattr(detectors, by_key[key])
    close = difflib.get_close_matches(key[:40], by_key, n=1)
    hint = f"did you mean {by_key[close[0]]}?" if close else f"there are {', '.join(known)};"
    raise ValueError(
        f"no built-in detector has that name: {hint} "
        "Others need an import path, such as river.drift.ADWIN"
    )


def _templates(found: Any, lists: dict[str, list[Any]]) -> dict[str, Any]:
    if inspect.isclass(found) and _is_usable(found):
        _check_arguments(found, lists)
        made = {label(found.__name__, s): _construct(found, s) for s in settings(lists)}
    elif inspect.isfunction(found) or hasattr(found, "drift_detected"):
        made = sweep(found, **lists)
    else:
        raise ValueError("that is neither a detector nor a function that makes one")
    for template in made.values():
        if not isinstance(template, External):
            maker(template)
    return made


def _is_usable(kind: type) -> bool:
    return kind is External or hasattr(kind, "update") or hasattr(kind, "score_one")


def _check_arguments(kind: type, lists: dict[str, list[Any]]) -> None:
    """River checks little, and a word where a number belongs would fail only on live data."""
    defaults = {name: p.default for name, p in inspect.signature(kind).parameters.items()}
    if hasattr(kind, "score_one"):
        defaults["threshold"] = 0.0
        if "threshold" not in lists:
            raise ValueError("a scorer needs a threshold, as in :threshold=0.99")
    for key, values in lists.items():
        if key not in defaults and not inspect.getfullargspec(kind).varkw:
            raise ValueError(f"it has no parameter {key}; it has {', '.join(defaults) or 'none'}")
        for value in values if type(defaults.get(key)) in (int, float) else ():
            if not isinstance(value, int | float) or value != value:
                raise ValueError(f"{key} must be a number, not {value!r}")


def _construct(kind: type, setting: dict[str, Any]) -> Any:
    if not hasattr(kind, "score_one"):
        return kind(**setting)
    own = {key: value for key, value in setting.items() if key != "threshold"}
    return Threshold(kind(**own), setting["threshold"])
