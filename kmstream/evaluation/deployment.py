"""A chosen detector as settings for `kmstream serve`, and as a line of Python."""

import glob
import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kmstream import pickles
from kmstream.advice.pick import Use
from kmstream.advice.standings import Questions
from kmstream.detectors import Column, spec_of
from kmstream.detectors.builtin.union import OR, members_of
from kmstream.detectors.specs import spec_or_nothing
from kmstream.detectors.steps.chain import Chain, Steps
from kmstream.evaluation.keywords import LENGTHS, EvaluateKeywords, FilePath
from kmstream.formatting import listed, written
from kmstream.inputs.options import option
from kmstream.monitor import Settings
from kmstream.runs.clock import read_length

Table = Mapping[str, object]  # of a daemon's settings

_LONGEST_SPEC = 400  # A spec with more characters is not fit to paste.
_DEFAULTS = asdict(Settings()) | asdict(Questions())
# The keys of a daemon's [prometheus], and the keywords that give them. None is a secret.
_QUERY_KEYS = {
    "url": "prometheus",
    "query": "query",
    "step": "step",
    "group_label": "group",
    "username": "prometheus_user",
    "tenant": "tenant",
}


def query_of(keywords: EvaluateKeywords) -> Table:
    """The table with which a daemon follows the query that was evaluated, if one was."""
    if "query" not in keywords:
        return {}
    given: dict[str, Any] = dict(keywords)
    table = {key: given[name] for key, name in _QUERY_KEYS.items() if name in given}
    if "step" in table:
        table["step"] = _length(read_length(table["step"], "seconds", "step"), timed=True)
    return table


def use(template: object, settings: Settings, questions: Questions, query: Table) -> Use:
    """How to run the template with no file, if it is brief enough for that."""
    if not (spec := _brief_spec(template)):
        return Use(None, None, _sample(template, settings))
    words = ["--detector", spec := f"pick = {spec}"]
    for table, values in _tables(settings, questions, query).items():
        for name, value in values.items():
            words += [
                "--set",
                f"{table}.{name}={value if isinstance(value, str) else _toml(value)}",
            ]
    return _use(template, settings, spec, words)


def save(
    path: FilePath, template: object, settings: Settings, questions: Questions, query: Table
) -> Use:
    """The detector is named after the file, since its name labels every metric."""
    file = settings_path(path)
    name = re.sub(r"[^\w.-]+", "-", file.stem).strip(".-") or "pick"
    spec, contents = _stored(template, file)
    relative, _ = _stored(template, Path(file.name))  # The files may move together.
    lines = [f"detectors = [{_toml(f'{name} = {relative}')}]"]
    for table, values in _tables(settings, replace(questions, in_use=name), query).items():
        if values:
            lines += ["", f"[{table}]"]
            lines += [f"{key} = {_toml(value)}" for key, value in values.items()]
    contents[file] = "\n".join([*lines, ""]).encode()
    for each, content in contents.items():
        each.write_bytes(content)
    return _use(template, settings, f"{name} = {spec}", [str(file)])


def settings_path(path: FilePath) -> Path:
    """Refuses a file that is there: it may have been edited, and a daemon may be running on it."""
    file = Path(path)
    if file.suffix != ".toml" or "|" in str(file.absolute()):  # In a spec, "|" parts the steps.
        raise ValueError(f"{option('save')} needs a name such as pump.toml, not {file}")
    if not file.parent.is_dir():
        raise ValueError(f"{option('save')}: there is no folder {file.parent}")
    for needed in file, *file.parent.glob(f"{glob.escape(file.stem)}.steps*"):
        if os.path.lexists(needed):
            advice = "remove it, or name another"
            raise ValueError(f"{option('save')}: {needed} is there already; {advice}")
    return file


def _use(template: object, settings: Settings, spec: str, words: list[str]) -> Use:
    chosen = _chosen(settings, settings.timed)
    rules = "".join(f", {name}={value!r}" for name, value in chosen.items())
    python = f"km.Monitor(km.detectors.parse_spec({spec!r}){rules})"
    return Use(shlex.join(["kmstream", "serve", *words]), python, _sample(template, settings))


def _brief_spec(template: object) -> str:
    """Empty if text cannot say it in a few lines."""
    spec = spec_or_nothing(template)
    return spec if len(spec) <= _LONGEST_SPEC else ""


def _stored(template: object, file: Path) -> tuple[str, dict[Path, bytes]]:
    """A spec, and the files that it names. Steps that are too long for it go beside `file`."""
    specs, contents = [], dict[Path, bytes]()
    for member in members_of(template):
        if type(member) is Chain and not _brief_spec(member):
            suffix, content = _dumped(Steps(member.steps))
            steps_file = file.with_suffix(f".steps{len(contents) + 1 if contents else ''}.{suffix}")
            contents[steps_file] = content
            specs.append(f"{steps_file} | {spec_of(member.detector)}")
        else:
            specs.append(spec_of(member))
    return OR.join(specs), contents


def _dumped(steps: Steps) -> tuple[str, bytes]:
    """A file's suffix and its content. Only steps that hold someone's code are pickled."""
    with suppress(ValueError):
        return "json", steps.dumps().encode()
    if (pickled := pickles.dumps(steps)) is None:
        raise ValueError("the pick's steps cannot be pickled, so they cannot be saved")
    return "pickle", pickled


def _sample(template: object, settings: Settings) -> str:
    """Says in words what the template takes as a sample."""
    firsts = [member.steps[0] for member in members_of(template) if type(member) is Chain]
    keys = dict.fromkeys(key for first in firsts if isinstance(first, Column) for key in first.keys)
    if not keys or not all(isinstance(key, str) for key in keys):
        words = "values like those that it was scored on"
    else:
        words = f"values that are objects or dicts with {listed(map(repr, keys))}"
    if settings.condition and settings.condition.column not in keys:
        words += f", and with {settings.condition.column!r} to tell when they are running"
    return words


def _tables(settings: Settings, questions: Questions, query: Table) -> dict[str, Table]:
    """The tables of a daemon's settings, with only what differs from the defaults."""
    monitor, targets = (_chosen(given, settings.timed) for given in (settings, questions))
    return {"monitor": monitor, "targets": targets, "prometheus": query}


def _chosen(given: Settings | Questions, timed: bool) -> Table:
    return {
        name: _length(value, timed) if name in LENGTHS else value
        for name, value in asdict(given).items()
        if value != _DEFAULTS[name]
    }


def _length(length: float, timed: bool) -> float | str:
    """A person would write "30d", or 300 and not 300.0."""
    if length % 1:
        return length
    return written(int(length)) if timed else int(length)


def _toml(value: object) -> str:
    """JSON's numbers, booleans and strings are TOML too."""
    return json.dumps(value, ensure_ascii=False)
