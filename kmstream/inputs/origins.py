"""Finds the files, data frames and URLs in what a user gives as data."""

import glob
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast
from urllib.parse import parse_qsl, urlencode

import numpy as np

if TYPE_CHECKING:
    from narwhals.typing import IntoFrame, IntoSeries

InMemory: TypeAlias = "IntoFrame | IntoSeries | np.ndarray[Any, Any] | Sequence[float]"
PathOrFrame: TypeAlias = "str | os.PathLike[str] | InMemory"
Data: TypeAlias = (
    "PathOrFrame | Sequence[PathOrFrame] | Iterator[PathOrFrame] | Mapping[str, PathOrFrame]"
)

_GRAFANA_PATH = "/api/annotations"
_MOST_ANNOTATIONS = 50_000  # Unless it is given a limit, Grafana silently sends the newest 100.


class Origin(NamedTuple):
    """A file, a URL or a data frame. If no column names streams, `name` names its one stream."""

    name: str
    content: "Path | str | InMemory"

    @property
    def identity(self) -> Path | str:
        """Two names of one file have the same identity."""
        return self.content.resolve() if isinstance(self.content, Path) else self.name


def origin(given: PathOrFrame, title: str) -> Origin:
    """A file is named by its path, and a data frame by `title`."""
    if isinstance(given, str) and given.startswith(("http://", "https://")):
        return Origin("Grafana's annotations", given)
    if isinstance(given, str | os.PathLike):
        return Origin(str(Path(given)), Path(given))
    return Origin(title, given)


def is_bare(data: object) -> bool:
    """Tells whether the data are only readings: series, arrays or lists of numbers."""
    if isinstance(data, Mapping):
        return bool(data) and all(map(is_bare, data.values()))
    if isinstance(data, list | tuple):
        return _is_numbers(data) or (bool(data) and all(map(is_bare, data)))
    if isinstance(data, str | os.PathLike) or data is None:
        return False
    import narwhals as nw

    return isinstance(data, np.ndarray) or nw.dependencies.is_into_series(data)


def _is_numbers(data: object) -> bool:
    """A list of lists is an array too, with a row for each sample."""
    if not isinstance(data, list | tuple):
        return False
    return any(isinstance(member, Real) or _is_numbers(member) for member in data)


def origins(data: Data, title: str) -> list[Origin]:
    """Returns an origin for each table, with patterns such as "pumps/*.csv" expanded."""
    if isinstance(data, Mapping):
        if any(isinstance(table, list) for table in data.values()):
            raise TypeError(f"{title} is a dict of columns; make it a data frame")
        tables = [Origin(str(name), origin(table, title).content) for name, table in data.items()]
    elif isinstance(data, Sequence | Iterator) and not (isinstance(data, str) or _is_numbers(data)):
        members = enumerate(cast("Sequence[PathOrFrame]", data))
        given = (origin(table, f"{title}[{i}]") for i, table in members)
        tables = [table for pattern in given for table in _expanded(pattern)]
    else:
        tables = _expanded(origin(cast("PathOrFrame", data), title))
    if not tables:
        raise ValueError(f"{title} holds no file or table")
    unique: dict[Path | str, Origin] = {}
    for table in tables:  # Patterns that overlap must not count a file twice.
        unique.setdefault(table.identity, table)
    return list(unique.values())


def _expanded(pattern: Origin) -> list[Origin]:
    if not isinstance(pattern.content, Path) or pattern.content.exists():
        return [pattern]
    paths = sorted(glob.glob(pattern.name, recursive=True))  # noqa: PTH207 (it may be absolute)
    return [origin(path, path) for path in paths] or [pattern]


def download_annotations(url: str, folder: Path) -> Path:
    """Saves the annotations that people made in Grafana, and that pass the URL's own filters."""
    from kmstream.remote.http import Endpoint, authorization, secret

    address, _, query = url.partition("?")
    if not address.endswith(_GRAFANA_PATH):
        raise ValueError(
            f"the only URL that can be read is Grafana's, which ends in {_GRAFANA_PATH}"
        )
    filters = [(key, value) for key, value in parse_qsl(query) if key not in ("limit", "type")]
    query = urlencode([*filters, ("type", "annotation"), ("limit", _MOST_ANNOTATIONS)])
    reply = Endpoint(address, authorization(secret("KMSTREAM_GRAFANA_TOKEN"))).request(f"?{query}")
    if reply.status != 200:
        advice = "; put a token in KMSTREAM_GRAFANA_TOKEN" if reply.status in (401, 403) else ""
        raise ValueError(f"Grafana answers HTTP {reply.status}{advice}")
    try:
        annotations = json.loads(reply.body)
    except (ValueError, RecursionError):
        annotations = None
    if not isinstance(annotations, list):
        raise ValueError("the URL does not answer as Grafana does")
    if not 0 < len(annotations) < _MOST_ANNOTATIONS:
        amount = f"{_MOST_ANNOTATIONS:,} or more annotations" if annotations else "no annotation"
        raise ValueError(f"Grafana has {amount} that pass the URL's tags, from and to")
    path = folder / "annotations.json"
    path.write_text(json.dumps(annotations), "ascii")
    return path
