"""What `kmstream demo` shows: a simulated fleet with a known ARL, and real sensor series.

The real series are a room's four sensors and a runner's speed. river ships them, with the changes
that people marked for the Alan Turing Institute's Change Point Dataset.
"""

import itertools
import math
import secrets
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from kmstream.compiled import Floats
from kmstream.simulate import Fleet, Gaussian

if TYPE_CHECKING:
    from kmstream.daemon import Daemon
    from kmstream.detectors import Limit

Event = dict[str, object]

SENSORS = 40
STEP_SECONDS = 0.25
TICKS = 25  # samples from each sensor in one step
LATE = 50  # A label comes this many samples after its place, or up to a step later.
LIFE = 800  # samples that a sensor lasts, on average
LABELLED = "north", "south"  # the groups of the sensors whose faults are marked
UNLABELLED = 2  # Nobody marks these sensors' faults, so some alarms to review are true ones.
REAL = "real"  # the group of the real series
PAST = 2 * 3600  # seconds that the demo's own daemon has seen when it starts

_STEPS_A_REQUEST = 20
_ROOM = {"V1": "temperature", "V2": "humidity", "V3": "light", "V4": "co2"}


class SimulatedFleet:
    """Standard normal streams that fail, recover and are replaced, as the daemon's events.

    Events carry times if there is a `clock`, which has the epoch seconds of the first sample and
    the seconds between samples.
    """

    def __init__(self, name: str, clock: tuple[float, float] | None, seed: int | None) -> None:
        self._name, self._clock, self._rng = name, clock, np.random.default_rng(seed)
        self._fleet = Fleet(
            SENSORS, model=Gaussian(after=2), hazard=1 / 1500, fault=60, seed=self._rng
        )
        self._serial = 0
        self._names: dict[int, str] = {}  # by place in the fleet
        self._born: dict[int, int] = {}  # the tick at which each place got its present sensor
        self._waiting: deque[tuple[int, int, Event]] = deque()  # when due, the place, the label

    @property
    def position(self) -> int:
        return self._fleet.position

    def step(self, size: int = TICKS) -> list[Event]:
        events = [self._install(place) for place in range(SENSORS) if place not in self._names]
        start, ticks = self._fleet.position, self._fleet.take(size)
        for tick, values in enumerate(ticks.values.reshape(size, -1).tolist(), start):
            when = {"time": self._at(0, tick)} if self._clock else {}
            for place, value in enumerate(values):
                events.append({"stream": self._names[place], "value": value, **when})
        for place, label, tick in ticks.labels:
            if place >= UNLABELLED:
                at = self._at(place, tick)
                event: Event = {"stream": self._names[place], "label": label, "at": at}
                self._waiting.append((tick + LATE, place, event))
        while self._waiting and self._waiting[0][0] <= self._fleet.position:
            events.append(self._waiting.popleft()[2])
        # A sensor is not replaced during a fault, nor while one of its labels is on its way.
        worn = (self._rng.random(SENSORS) < size / LIFE) & ~ticks.changed[-SENSORS:]
        worn[[place for _, place, _ in self._waiting]] = False
        return events + [self._remove(place) for place in np.flatnonzero(worn).tolist()]

    def finish(self) -> list[Event]:
        """The labels still on their way, and the end of every stream."""
        labels = [label for _, _, label in self._waiting]
        self._waiting.clear()
        return labels + [self._remove(place) for place in list(self._names)]

    def _install(self, place: int) -> Event:
        self._serial += 1
        self._names[place] = f"{self._name}-{self._serial}"
        self._born[place] = self._fleet.position
        group = LABELLED[place % 2] if place >= UNLABELLED else "unlabelled"
        return {"stream": self._names[place], "group": group}

    def _remove(self, place: int) -> Event:
        return {"stream": self._names.pop(place), "end": True}

    def _at(self, place: int, tick: int) -> float:
        if self._clock is None:
            return tick - self._born[place]
        first, interval = self._clock
        return first + tick * interval


def steps(seconds: float, stop: threading.Event) -> Iterator[int]:
    """Yields one step or more. Late ones are made up for, so simulated time keeps to the clock."""
    start = time.monotonic()
    for step in itertools.count():
        yield step
        time.sleep(max(start + (step + 1) * STEP_SECONDS - time.monotonic(), 0))
        if stop.is_set() or time.monotonic() - start >= seconds:
            return


def feed(
    send: Callable[[list[Event]], object], steps: Iterator[int], timed: bool
) -> Iterator[OSError]:
    """Sends the fleet's events at each step. Yields the error with which each outage begins."""
    start = time.time() - STEP_SECONDS
    sensors: SimulatedFleet | None = None
    owed: list[Event] = []  # what the streams from before an outage have yet to send
    for step in steps:
        if not (owed or sensors):
            clock = start + step * STEP_SECONDS, STEP_SECONDS / TICKS
            # The name is new, or these streams would continue those of an earlier feed.
            sensors = SimulatedFleet(
                f"sensor-{secrets.token_hex(3)}", clock if timed else None, seed=None
            )
        events = sensors.step() if sensors else owed
        try:
            send(events)
            owed = []
        except OSError as error:
            # The samples may or may not have arrived, which leaves their streams' indices in doubt.
            # So those get their labels and end, which is safe to repeat, and new streams start.
            if sensors:
                yield error
                owed = [event for event in events if "label" in event or "end" in event]
                owed += sensors.finish()
                sensors = None
    if events := sensors.finish() if sensors else owed:
        send(events)


@contextmanager
def demo_daemon(listen: str | None) -> Iterator[tuple["Daemon", Path]]:
    """Runs the demo's own daemon in a temporary folder. Yields it with its settings file."""
    from kmstream.daemon import Daemon  # `--feed` has no daemon, and need not wait for these.
    from kmstream.daemon.config import load

    with TemporaryDirectory(prefix="kmstream-demo-") as folder:
        settings = Path(shutil.copy(Path(__file__).with_name("demo.toml"), folder))
        flags = {"state": f"{folder}/state"}
        if listen:
            flags["listen"] = listen
        with Daemon(load(settings, flags)) as daemon, ThreadPoolExecutor(1) as thread:
            thread.submit(daemon.follow, settings, lambda: load(settings, flags))
            try:
                yield daemon, settings
            finally:
                daemon.stopping.set()


class Plant:
    """Sends all that the demo's own daemon gets: some hours of the past, then a sample a second."""

    def __init__(self, send: Callable[[list[Event]], object]) -> None:
        now = math.floor(time.time())
        self._send, self._start = send, now - PAST
        self._sensors = SimulatedFleet("sensor", (self._start, 1), seed=0)
        self._once = [list(_real_events(now)), _mistakes(now)]

    def catch_up(self) -> bool:
        """Sends what is due, and returns whether there was anything."""
        sensors, due = self._sensors, math.floor(time.time()) - self._start
        sizes = [min(TICKS, due - tick) for tick in range(sensors.position, due, TICKS)]
        for first in range(0, len(sizes), _STEPS_A_REQUEST):
            request = sizes[first : first + _STEPS_A_REQUEST]
            self._send([event for size in request for event in sensors.step(size)])
        while self._once:
            self._send(self._once.pop(0))
        return bool(sizes)


def true_arl(limit: "Limit") -> float:
    """The mean seconds from a clear until enough samples in a row are above the limit.

    >>> from kmstream.detectors import Limit
    >>> round(true_arl(Limit(high=3)), 1), true_arl(Limit(high=0, on_delay=1))
    (740.8, 6.0)
    """
    above = math.erfc((limit.high or 0) / math.sqrt(2)) / 2
    return sum(above**-run for run in range(1, int(limit.on_delay) + 2))


def _mistakes(now: float) -> list[Event]:
    """An incident under a mistyped name and a late sample, which the page is to point out."""
    return [
        {"stream": "room-ligth", "incident": {"start": now - 300, "end": now - 280}},
        {"stream": "room-light", "value": 0, "time": now - 3600},
    ]


def _real_events(now: float) -> Iterator[Event]:
    """Gives a sample a second, up to now. The marked changes in turn begin and end an incident.

    Each series is in standard deviations from its normal level, so that one limit suits them all.
    """
    for stream, values, changes in _real_series():
        times = (now - len(values) + np.arange(len(values))).tolist()
        normal = np.concatenate(np.split(values, changes)[::2])
        scaled = (values - normal.mean()) / normal.std()
        yield {"stream": stream, "group": REAL}
        for at, value in zip(times, scaled.tolist(), strict=True):
            yield {"stream": stream, "value": value, "time": at}
        places = [times[index] for index in changes]
        for start, end in itertools.zip_longest(places[::2], places[1::2], fillvalue=times[-1]):
            yield {"stream": stream, "incident": {"start": start, "end": end}}


def _real_series() -> Iterator[tuple[str, Floats, list[int]]]:
    from river.drift import datasets

    room, run = datasets.Occupancy(), datasets.RunLog()
    for column, name in _ROOM.items():
        values = np.array([row[column] for _, row in room])
        yield f"room-{name}", values, _agreed(list(room.annotations.values()))
    pace = np.array([row["Pace"] for _, row in run])
    yield "runner-speed", 1 / pace, _agreed(list(run.annotations.values()))


def _agreed(annotations: list[list[int]], margin: int = 5) -> list[int]:
    """The changes that two or more people marked within `margin`, each at its earliest mark.

    >>> _agreed([[10, 50], [12, 90], [11]])
    [10]
    """
    changes: list[int] = []
    for at in sorted({at for marks in annotations for at in marks}):
        votes = sum(any(0 <= mark - at <= margin for mark in marks) for marks in annotations)
        if votes >= 2 and not (changes and at - changes[-1] <= margin):
            changes.append(at)
    return changes
