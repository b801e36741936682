"""A chosen detector as settings for `kmstream serve`, and as a line of Python."""

import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path

from kmstream.advice.pick import Use
from kmstream.advice.standings import Questions
from kmstream.detectors import Column, spec_of
from kmstream.detectors.specs import spec_or_nothing
from kmstream.detectors.steps.chain import Chain, Steps
from kmstream.evaluation.keywords import LENGTHS, FilePath
from kmstream.formatting import listed, written
from kmstream.inputs.options import option
from kmstream.monitor import Settings

_LONGEST_SPEC = 400  # A spec with more characters is not fit to paste.
_DEFAULTS = asdict(Settings()) | asdict(Questions())


def use(
    template: object, settings: Settings, questions: Questions, file: Path | None = None
) -> Use:
    """How to run the template. `file` is where it has been saved, if it has."""
    tables = _tables(settings, questions)
    if file:
        spec, words = _spec(template, _steps_path(file)), [str(file)]
    elif spec := _brief_spec(template):
        words = ["--detector", spec]
        for table, values in tables.items():
            for name, value in values.items():
                text = value if isinstance(value, str) else _toml(value)
                words += ["--set", f"{table}.{name}={text}"]
    else:
        return Use(None, None, _sample(template, settings))
    rules = "".join(f", {name}={value!r}" for name, value in tables["monitor"].items())
    python = f"km.Monitor(km.detectors.parse_spec({spec!r}){rules})"
    return Use(shlex.join(["kmstream", "serve", *words]), python, _sample(template, settings))


def settings_path(path: FilePath) -> Path:
    """Refuses a file that is there: it may have been edited, and a daemon may be running on it."""
    file = Path(path)
    if file.suffix != ".toml" or "|" in str(file.absolute()):  # In a spec, "|" parts the steps.
        raise ValueError(f"{option('save')} needs a name such as pump.toml, not {file}")
    if not file.parent.is_dir():
        raise ValueError(f"{option('save')}: there is no folder {file.parent}")
    for needed in file, _steps_path(file):
        if os.path.lexists(needed):
            advice = "remove it, or name another"
            raise ValueError(f"{option('save')}: {needed} is there already; {advice}")
    return file


def save(file: Path, template: object, settings: Settings, questions: Questions) -> None:
    """Steps that are too long for a spec get a file of their own, next to the settings."""
    steps_file = _steps_path(file)
    lines = [f"detectors = [{_toml(_spec(template, Path(steps_file.name)))}]"]
    for table, values in _tables(settings, questions).items():
        if values:
            lines += ["", f"[{table}]"]
            lines += [f"{name} = {_toml(value)}" for name, value in values.items()]
    if type(template) is Chain and not _brief_spec(template):
        steps_file.write_text(Steps(template.steps).dumps(), encoding="utf-8")
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _brief_spec(template: object) -> str:
    """Empty if text cannot say it in a few lines."""
    spec = spec_or_nothing(template)
    return spec if len(spec) <= _LONGEST_SPEC else ""


def _spec(template: object, steps_file: Path) -> str:
    if type(template) is Chain and not _brief_spec(template):
        return f"{steps_file} | {spec_of(template.detector)}"
    return spec_of(template)


def _steps_path(file: Path) -> Path:
    return file.with_suffix(".steps.json")


def _sample(template: object, settings: Settings) -> str:
    """Says in words what the template takes as a sample."""
    first = template.steps[0] if type(template) is Chain else None
    keys = first.keys if isinstance(first, Column) else []
    if not keys or not all(isinstance(key, str) for key in keys):
        words = "values like those that it was scored on"
    else:
        words = f"values that are objects or dicts with {listed(map(repr, keys))}"
    if settings.condition and settings.condition.column not in keys:
        words += f", and with {settings.condition.column!r} to tell when they are running"
    return words


def _tables(settings: Settings, questions: Questions) -> dict[str, dict[str, object]]:
    """The tables of a daemon's settings, with only what differs from the defaults."""
    timed = settings.timed
    return {"monitor": _chosen(settings, timed), "targets": _chosen(questions, timed)}


def _chosen(given: Settings | Questions, timed: bool) -> dict[str, object]:
    chosen = {name: value for name, value in asdict(given).items() if value != _DEFAULTS[name]}
    for name, value in chosen.items():
        if name in LENGTHS and value % 1 == 0:  # A person would write "30d", or 300 and not 300.0.
            chosen[name] = written(int(value)) if timed else int(value)
    return chosen


def _toml(value: object) -> str:
    """JSON's numbers, booleans and strings are TOML too."""
    return json.dumps(value, ensure_ascii=False)
