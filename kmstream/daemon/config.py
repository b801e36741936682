"""The daemon's settings, from a TOML file and flags. A mistake in them names its key."""

import dataclasses
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from kmstream.advice.standings import Questions
from kmstream.detectors.specs import anchored
from kmstream.formatting import nearest_names
from kmstream.remote.http import split_url
from kmstream.remote.promql import check_size
from kmstream.runs import clock
from kmstream.runs.settings import LENGTH_RULES, RuleKeywords, Settings

T = TypeVar("T", str, int)
Length = float | str
Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Texts = Text | Annotated[list[Text], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1, le=2**53)]

_MAX_FILE = 2**20
_OPEN_TABLES = ("kafka.options.", "kafka.secret_files.")  # The keys in these may hold dots.
# The library's types, as TOML can write them.
_WRITTEN_TYPES: dict[object, object] = {
    clock.Length: Length | None,
    clock.Length | None: Length | None,
    int: Count | None,
    str | None: Text | None,
}


class _Table(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


def _table_like(model: type, annotations: Mapping[str, object]) -> Any:
    """Makes a table with the fields of a dataclass of the library, so that they are listed once."""
    keys: list[Any] = []
    for field in dataclasses.fields(model):
        kind = annotations[field.name]
        kind = str if get_origin(kind) is Literal else _WRITTEN_TYPES.get(kind, kind)
        keys.append((field.name, kind, field.default))
    return msgspec.defstruct(model.__name__, keys, bases=(_Table,))


class Rules(_table_like(Settings, get_type_hints(RuleKeywords))):  # type: ignore[misc]
    """The keywords of `Monitor`. One that is None keeps its default there."""

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if isinstance(value, str) and name not in (*LENGTH_RULES, "running"):
                setattr(self, name, value.lower())
        self.settings()

    def settings(self) -> Settings:
        given = msgspec.structs.asdict(self).items()
        return Settings(**{name: value for name, value in given if value is not None})


class Targets(_table_like(Questions, get_type_hints(Questions))):  # type: ignore[misc]
    """The fields of `Questions`."""

    def questions(self, unit: str) -> Questions:
        try:
            return Questions(**msgspec.structs.asdict(self)).in_unit(unit)
        except ValueError as error:
            raise ValueError(f"targets: {error}") from None


class Limits(_Table):
    body_bytes: Count = 4 * 2**20
    queue_bytes: Count = 32 * 2**20
    streams: Count = 100_000
    future: Length = "5m"

    def __post_init__(self) -> None:
        self.future = _seconds("future", self.future)
        if self.queue_bytes < self.body_bytes:
            raise ValueError("queue_bytes must be at least body_bytes")


class Keeping(_Table):
    """The limits on the kept samples. With an age of 0, none is kept."""

    age: Length = "30d"
    bytes: Count = 10**9

    def __post_init__(self) -> None:
        self.age = _seconds("age", self.age)


class Device(_Table, kw_only=True):
    """Where a device's own JSON has its samples. All but `topics` and `zone` are JMESPath paths."""

    value: Text | Annotated[dict[Text, Text], Meta(min_length=1)]
    stream: Text | list[Text] = []
    time: Text | None = None
    group: Text | None = None
    each: Text = "@"
    topics: Text | list[Text] = []
    zone: Text | None = None


class _Login(_Table, kw_only=True):
    username: Text | None = None
    password_file: Path | None = None
    ca_file: Path | None = None


class Mqtt(_Login, kw_only=True):
    url: Text
    topics: Texts
    field: Text | None = None
    client_id: Text | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        secure = split_url(self.url, "mqtt", "mqtts").scheme == "mqtts"
        if (self.ca_file or self.cert_file) and not secure:
            raise ValueError("ca_file and cert_file need a url that starts with mqtts://")
        for topic in listed(self.topics):
            if not re.fullmatch(r"((\+|[^/+#]*)/)*(\+|#|[^/+#]*)", topic):
                raise ValueError(
                    f"topics: in {topic!r}, + and # must each fill a level, # the last"
                )


class Kafka(_Login, kw_only=True):
    servers: Texts
    topics: Texts
    partitions: int | Annotated[list[int], Meta(min_length=1)] | None = None
    field: Text | None = None
    options: dict[str, str | int | bool] = {}
    secret_files: dict[str, Path] = {}  # the options that are secrets, by their files

    def __post_init__(self) -> None:
        for key in self.options:
            if re.search(r"password|secret|passphrase|key\.pem", key):
                raise ValueError(f"options: {key} is a secret; name its file in secret_files")


class Prometheus(_Login, kw_only=True):
    url: Text
    query: Text
    step: Length = "1m"
    backfill: Length = 0
    delay: Length = "30s"
    group_label: Text | None = None
    tenant: Text | None = None
    alerts: Literal["ALERTS", "webhook"] | None = None

    def __post_init__(self) -> None:
        split_url(self.url, "http", "https")
        check_size(self.query)
        self.step = _seconds("step", self.step, least=0.001)
        self.backfill = _seconds("backfill", self.backfill)
        self.delay = _seconds("delay", self.delay)
        if self.backfill and self.alerts == "webhook":
            raise ValueError(
                'backfill needs alerts = "ALERTS": a webhook tells nothing of the past'
            )


class Config(_Table):
    listen: Text = "127.0.0.1:9750"
    state: Path = Path("kmstream-state")
    token_file: Path | None = None
    detectors: Text | list[Text] = []
    external: Text | list[Text] | None = None  # None keeps those that the state has.
    idle: Length = "7d"
    lateness: Length = 0
    checkpoint_every: Length = "1m"
    monitor: Rules = msgspec.field(default_factory=Rules)
    targets: Targets = msgspec.field(default_factory=Targets)
    limits: Limits = msgspec.field(default_factory=Limits)
    samples: Keeping = msgspec.field(default_factory=Keeping)
    devices: dict[Text, Device] = {}
    mqtt: Mqtt | None = None
    kafka: Kafka | None = None
    prometheus: Prometheus | None = None

    def __post_init__(self) -> None:
        self.address()
        self.idle = _seconds("idle", self.idle, least=0.001)
        self.lateness = _seconds("lateness", self.lateness)
        if self.lateness and self.monitor.clock != "time":
            raise ValueError('lateness needs monitor.clock = "time"')
        self.checkpoint_every = _seconds("checkpoint_every", self.checkpoint_every, least=0.001)
        if self.prometheus:
            self._check_polling(self.prometheus)

    def _check_polling(self, source: Prometheus) -> None:
        max_gap = self.monitor.settings().max_gap
        if self.monitor.clock == "time" and max_gap and float(source.step) > max_gap:
            raise ValueError("prometheus.step is over monitor.max_gap, so nothing would be watched")
        if source.alerts and not (self.external and self.monitor.clock == "time"):
            raise ValueError(
                'prometheus.alerts: name the alerts in external, and set monitor.clock = "time"'
            )

    def address(self) -> tuple[str, int]:
        match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):([0-9]{1,5})", self.listen, re.ASCII)
        if not match or int(match[3]) > 65535:
            raise ValueError("listen: expected HOST:PORT, such as 127.0.0.1:9750")
        return match[1] or match[2], int(match[3])


def load(path: Path | None, overrides: Mapping[str, object] = {}) -> Config:
    """`overrides` has dotted keys. A path in the file is relative to the file."""
    document = _read(path) if path else {}
    for key, value in overrides.items():
        _override(document, key, value)

    def to_path(_: type, value: object) -> Path:
        if not isinstance(value, str | Path) or "\0" in str(value):
            raise TypeError("Expected a path")
        return (path.parent if path else Path()) / value

    document.setdefault("state", Config().state)
    try:
        config = msgspec.convert(document, Config, strict=False, dec_hook=to_path)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}: {_explain(error)}" if path else _explain(error)) from None
    if path and "detectors" not in overrides:
        specs = [anchored(spec, path.parent.resolve()) for spec in listed(config.detectors)]
        return msgspec.structs.replace(config, detectors=specs)
    return config


def _override(document: dict[str, Any], key: str, value: object) -> None:
    depth = 1
    if key.startswith("devices."):
        depth = 3
    elif key.startswith(_OPEN_TABLES):
        depth = 2
    *tables, name = key.split(".", depth)
    table = document
    for part in tables:
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise ValueError(f"{key}: {part} is not a table")
    if isinstance(value, str) and re.search(r"^state$|_file$|_files\.", key):
        value = Path(value).absolute()  # A flag's path is not relative to the file.
    table[name] = value


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE + 1)
    if len(data) > _MAX_FILE:
        raise ValueError(f"{path}: a configuration file can have at most {_MAX_FILE:,} bytes")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None


def _explain(error: msgspec.ValidationError) -> str:
    """msgspec's errors have no fields, so the key has to be read from their text."""
    cause, _, place = str(error).partition(" - at `$.")
    place = place.rstrip("`")
    unknown = re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL)
    if not unknown:
        return f"{place}: {cause}" if place else cause
    name = unknown[1][:100]
    key = f"{place}.{name}".lstrip(".")
    if name in ("token", "password"):
        return f"{key}: a secret comes from the environment, or from {name}_file"
    # Where several tables have a key of one name, that of the same table comes last and wins.
    keys = sorted(dotted_keys(Config), key=lambda dotted: dotted.startswith(f"{place}."))
    by_name = {dotted.rpartition(".")[2]: dotted for dotted in keys}
    if nearest := nearest_names(name, by_name, most=1):
        return f"unknown key {key}; did you mean {by_name[nearest[0]]}?"
    return f"unknown key {key}"


def dotted_keys(table: type[Struct], prefix: str = "") -> Iterable[str]:
    for field in msgspec.structs.fields(table):
        yield prefix + field.name
        for kind in (field.type, *get_args(field.type)):
            if isinstance(kind, type) and issubclass(kind, _Table):
                yield from dotted_keys(kind, f"{field.name}.")


def _seconds(key: str, value: Length, least: float = 0) -> float:
    seconds = clock.read_length(value, "seconds", key)
    if not least <= seconds <= 1e10:
        raise ValueError(f"{key} must be from {least} seconds to 300 years")
    return seconds


def listed(value: T | list[T] | None) -> list[T]:
    """A key that takes a list also takes a single value."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
