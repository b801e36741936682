"""Times with no offset. When clocks go back, an hour comes twice, and its times are ambiguous.

A stream that is up to date means the time that is now. One that sends late goes on from its last.
"""

from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from kmstream.daemon.intake.events import MAX_NAME

Latest = Callable[[str], float | None]  # the time of the last sample that a stream has had

_PROMPT = 300.0  # seconds between a sample's time and its sending, if its stream is up to date
_TIMES_KEPT, _MOST_STREAMS = 4, 100_000


class LocalTimes:
    def __init__(self, zone: str) -> None:
        self._zone = ZoneInfo(zone)
        # Each stream's last few times, which may be still on their way, and if the last was prompt.
        self._recent: dict[str, tuple[list[float], bool]] = {}

    def seconds(self, moment: datetime, stream: str, sent: float, latest: Latest | None) -> float:
        both = (moment.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1))
        earlier, later = sorted(both)
        times, was_prompt = self._recent.get(stream, ([], True))
        if earlier == later or sent < (earlier + later) / 2:
            time = earlier
        elif was_prompt and abs(later - sent) < _PROMPT:
            time = later
        else:
            expected = _next_of(times) if times else latest and latest(stream)
            time = later if expected and expected > (earlier + later) / 2 else earlier
        if len(self._recent) >= _MOST_STREAMS and not times:
            self.forget()
        if len(stream) <= MAX_NAME:
            self._recent[stream] = [*times, time][-_TIMES_KEPT:], abs(time - sent) < _PROMPT
        return time

    def forget(self) -> None:
        """Each stream then goes on from the last sample that the daemon took."""
        self._recent.clear()


def _next_of(times: list[float]) -> float:
    """By the shortest recent step, since a longer one may have been an outage."""
    steps = [after - before for before, after in pairwise(sorted(set(times)))]
    return times[-1] + min(steps, default=0.0)
