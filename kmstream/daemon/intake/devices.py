"""Reads samples from a device's own JSON, by JMESPath paths to its stream, time and values."""

import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from kmstream.daemon.config import Config, Device, listed
from kmstream.daemon.intake.events import MAX_NAME, UNREADABLE, Event, Refusal, standard_json
from kmstream.runs.clock import written_time

Latest = Callable[[str], float | None]  # gives the time of a stream's last sample

_JSON = msgspec.json.Decoder()
_MOST_SECONDS = 1e11  # As seconds this is the year 5138, and as milliseconds it is 1973.
_PROMPT_SECONDS = 300.0  # A stream is up to date if it sends its samples within this time.
_TIMES_KEPT, _MOST_STREAMS = 4, 100_000


def readers(config: Config) -> dict[str, "DeviceReader"]:
    by_name = {}
    for name, device in config.devices.items():
        try:
            by_name[name] = DeviceReader(device, config.monitor.settings().timed)
        except JMESPathError as error:
            hint = 'a key with other signs than letters, digits and _ goes in "quotes"'
            raise ValueError(f"devices.{name}: {hint}. {error}") from None
        except (KeyError, ValueError, OSError):
            cause = f"{device.zone!r} is not a zone such as Europe/Berlin"
            raise ValueError(f"devices.{name}: {cause}") from None
    return by_name


class DeviceReader:
    def __init__(self, device: Device, timed: bool) -> None:
        if isinstance(device.value, dict):  # Each value is a stream of its own, with a suffix.
            paths = {f"/{name}": path for name, path in device.value.items()}
        else:
            paths = {"": device.value}
        self._values = {suffix: jmespath.compile(path) for suffix, path in paths.items()}
        self._stream = [jmespath.compile(path) for path in listed(device.stream)]
        self._records = jmespath.compile(device.each)
        self._time = jmespath.compile(device.time) if device.time and timed else None
        self._group = jmespath.compile(device.group) if device.group else None
        self._local_times = _LocalTimes(device.zone) if device.zone else None
        self._topics = re.compile("|".join(map(_topic_pattern, listed(device.topics))) or "(?!)")

    def reads(self, topic: str) -> bool:
        return bool(self._topics.fullmatch(topic))

    def take_back(self) -> None:
        """Call this if events were refused, since they may be sent again."""
        if self._local_times:
            self._local_times.forget()

    def events(
        self, payload: bytes, stream: str, sent: float | None = None, latest: Latest | None = None
    ) -> list[Event]:
        """There are none if the payload has none of the device's values.

        `stream` and `sent` stand in where the device has no path to a stream or to a time.
        """
        try:
            samples = [
                sample
                for message in _JSON.decode_lines(standard_json(payload))
                for record in _as_list(self._records.search(message))
                for sample in self._samples(record, message, stream, sent, latest)
            ]
            return msgspec.convert(samples, list[Event], strict=False)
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
            field = path.search(record)
            if field is None:  # What all the records of a message share may stand beside them.
                field = path.search(message)
            if not isinstance(field, str | int | float):
                raise ValueError(f"the message has no text or number at {path.expression}")
            return field

        values = [(suffix, path.search(record)) for suffix, path in self._values.items()]
        if values := [(suffix, value) for suffix, value in values if _is_given(value)]:
            stream = "/".join(str(find(path)) for path in self._stream) or stream
            written = find(self._time) if self._time else None
            group = str(find(self._group)) if self._group else None
            for suffix, value in values:
                name = stream + suffix
                seconds = sent if written is None else self._seconds(written, name, sent, latest)
                yield {"stream": name, "value": value, "time": seconds, "group": group}

    def _seconds(
        self, written: str | float, stream: str, sent: float | None, latest: Latest | None
    ) -> float:
        moment = written_time(written) if isinstance(written, str) else float(written)
        if not isinstance(moment, datetime):
            return _epoch_seconds(moment)
        if moment.tzinfo:
            return moment.timestamp()
        if self._local_times is None:
            raise ValueError(f"the time {written!r} has no offset; set the device's `zone`")
        return self._local_times.seconds(moment, stream, sent or time.time(), latest)


class _LocalTimes:
    """Reads times that have no offset. When clocks go back, an hour's times have two meanings.

    A stream that is up to date means the one that is now. A stream that sends late goes on from
    its last sample.
    """

    def __init__(self, zone: str) -> None:
        self._zone = ZoneInfo(zone)
        # The monitor may not have a stream's last few samples yet, so their times are kept here,
        # with whether the last one was sent promptly.
        self._recent: dict[str, tuple[list[float], bool]] = {}

    def seconds(self, moment: datetime, stream: str, sent: float, latest: Latest | None) -> float:
        meanings = (moment.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1))
        earlier, later = sorted(meanings)
        middle = (earlier + later) / 2
        times, was_prompt = self._recent.get(stream, ([], True))
        if earlier == later or sent < middle:
            meant = earlier
        elif was_prompt and abs(later - sent) < _PROMPT_SECONDS:
            meant = later
        else:
            expected = _next_time(times) if times else latest and latest(stream)
            meant = later if expected and expected > middle else earlier
        if len(self._recent) >= _MOST_STREAMS and not times:
            self.forget()
        if len(stream) <= MAX_NAME:
            is_prompt = abs(meant - sent) < _PROMPT_SECONDS
            self._recent[stream] = [*times, meant][-_TIMES_KEPT:], is_prompt
        return meant

    def forget(self) -> None:
        """Each stream then goes on from the last sample that the daemon took."""
        self._recent.clear()


def _next_time(times: list[float]) -> float:
    """Goes by the shortest recent step, since a longer one may have been an outage."""
    steps = [after - before for before, after in pairwise(sorted(set(times)))]
    return times[-1] + min(steps, default=0.0)


def _epoch_seconds(number: float) -> float:
    """A number's size tells whether it counts seconds, or milli-, micro- or nanoseconds."""
    for per_second in (1, 1e3, 1e6):
        if number < per_second * _MOST_SECONDS:
            return number / per_second
    return number / 1e9


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _is_given(value: object) -> bool:
    """A path such as [x, y] gives a vector of nulls where the message has neither."""
    parts = value.values() if isinstance(value, dict) else _as_list(value)
    return any(part is not None for part in parts)


def _topic_pattern(topic_filter: str) -> str:
    """As in MQTT, + stands for one level, and # for all that are left."""
    pattern = re.escape(topic_filter).replace(r"\+", "[^/]*")
    return pattern.replace(r"/\#", "(/.*)?").replace(r"\#", ".*")
