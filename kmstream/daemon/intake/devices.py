"""Samples from a device's own JSON, by JMESPath paths to its stream, time and values."""

import re
import time
from collections.abc import Iterator
from datetime import datetime

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from kmstream.daemon.config import Config, Device, listed
from kmstream.daemon.intake.events import UNREADABLE, Event, standard
from kmstream.daemon.intake.refusal import Refusal
from kmstream.daemon.intake.zones import Latest, LocalTimes

_JSON = msgspec.json.Decoder()
_MOST_SECONDS = 1e11  # the year 5138, and in milliseconds 1973


class DeviceReader:
    def __init__(self, device: Device, timed: bool) -> None:
        values = device.value if isinstance(device.value, dict) else {"": device.value}
        self._values = {name and f"/{name}": jmespath.compile(it) for name, it in values.items()}
        self._stream = list(map(jmespath.compile, listed(device.stream)))
        self._each = jmespath.compile(device.each)
        self._time = jmespath.compile(device.time) if device.time and timed else None
        self._group = jmespath.compile(device.group) if device.group else None
        self._local = LocalTimes(device.zone) if device.zone else None
        self._topics = re.compile("|".join(map(_pattern, listed(device.topics))) or "(?!)")

    def reads(self, topic: str) -> bool:
        return bool(self._topics.fullmatch(topic))

    def take_back(self) -> None:
        """Call if events were refused, since they may be sent again."""
        if self._local:
            self._local.forget()

    def events(
        self, payload: bytes, stream: str, sent: float | None = None, latest: Latest | None = None
    ) -> list[Event]:
        """Empty if it has none of the values. `stream` and `sent` stand in for paths not given."""
        try:
            found = [
                fields
                for message in _JSON.decode_lines(standard(payload))
                for record in _records(self._each.search(message))
                for fields in self._samples(record, message, stream, sent, latest)
            ]
            return msgspec.convert(found, list[Event], strict=False)
        except (*UNREADABLE, ValueError, TypeError, OverflowError) as error:
            raise Refusal("invalid", re.sub(r"\$\[\d+\]\.", "", str(error))) from None

    def _samples(
        self,
        record: object,
        message: object,
        stream: str,
        sent: float | None,
        latest: Latest | None,
    ) -> Iterator[dict[str, object]]:
        def find(path: ParsedResult) -> str | float:
            """What all the records of a message share may stand beside them."""
            found = path.search(record)
            found = path.search(message) if found is None else found
            if not isinstance(found, str | int | float):
                raise ValueError(f"the message has no text or number at {path.expression}")
            return found

        values = [(suffix, path.search(record)) for suffix, path in self._values.items()]
        if values := [(suffix, value) for suffix, value in values if _is_given(value)]:
            stream = "/".join(str(find(path)) for path in self._stream) or stream
            given = find(self._time) if self._time else None
            group = str(find(self._group)) if self._group else None
            for suffix, value in values:
                name = stream + suffix
                at = sent if given is None else self._seconds(given, name, sent, latest)
                yield {"stream": name, "value": value, "time": at, "group": group}

    def _seconds(
        self, given: str | float, stream: str, sent: float | None, latest: Latest | None
    ) -> float:
        if not isinstance(given, str) or re.fullmatch(r"[0-9]{9,20}(\.[0-9]*)?", given):
            number = float(given)
            return number / next((n for n in (1, 1e3, 1e6) if number < n * _MOST_SECONDS), 1e9)
        moment = datetime.fromisoformat(given)
        if moment.tzinfo:
            return moment.timestamp()
        if self._local is None:
            raise ValueError(f"the time {given!r} has no offset; set the device's `zone`")
        return self._local.seconds(moment, stream, sent or time.time(), latest)


def readers(config: Config) -> dict[str, DeviceReader]:
    found = {}
    for name, device in config.devices.items():
        try:
            found[name] = DeviceReader(device, config.monitor.settings().timed)
        except JMESPathError as error:
            hint = 'a key with other signs than letters, digits and _ goes in "quotes"'
            raise ValueError(f"devices.{name}: {hint}. {error}") from None
        except (KeyError, ValueError, OSError):
            cause = f"{device.zone!r} is not a zone such as Europe/Berlin"
            raise ValueError(f"devices.{name}: {cause}") from None
    return found


def _records(found: object) -> list[object]:
    return found if isinstance(found, list) else [found]


def _is_given(value: object) -> bool:
    """A path such as [x, y] gives a vector of nulls where the message has neither."""
    parts = value.values() if isinstance(value, dict) else _records(value)
    return any(part is not None for part in parts)


def _pattern(topic_filter: str) -> str:
    """As in MQTT: + is one level, and # is any that are left."""
    return (
        re.escape(topic_filter)
        .replace(r"\+", "[^/]*")
        .replace(r"/\#", "(/.*)?")
        .replace(r"\#", ".*")
    )
