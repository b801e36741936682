"""Seeded stories of a small fleet. A new feature is one more function in `FEATURES`.

The first twelve seeds have each pairing of a clock, a shape of sample and a size of `history`.
"""

import functools
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace

import kmstream as km
from tests.contract.kinds import PAGER, SENSORS, Kind, kinds

STREAMS = {"pump-a": "north", "pump-b": "north", "pump-c": "south"}  # and their groups
TURNS = 300  # in each, every stream may have a sample
START, PERIOD = 1_700_000_000, 10  # on the time clock
SMALL_HISTORY = 30


@dataclass
class Sample:
    stream: str
    at: int
    readings: dict  # by sensor, with None for no reading


@dataclass
class Withdrawal:
    stream: str
    id: str


@dataclass
class Page:
    """An outside alarm. `verb` is "alarm", "raise" or "clear"."""

    stream: str
    at: int
    verb: str


@dataclass
class Restart:
    is_kill: bool


class Idle:
    """Every stream goes idle."""


@dataclass
class Change:
    """From now on the settings differ from the scenario's in this. With nothing, they are back."""

    added: dict = field(default_factory=dict)
    removed: tuple = ()  # these and the altered ones are only for a road that keeps samples
    altered: dict = field(default_factory=dict)
    rules: dict = field(default_factory=dict)


class Scenario:
    """`events` are samples, `km.Incident`s and the other classes above, in the order they come."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.is_timed = seed % 2 == 1
        self.shape = ("number", "vector", "dict")[seed % 3]
        self.is_forgetful = seed % 12 >= 6
        # In a prompt scenario nothing is counted again, so forgotten alarms count as they should.
        self.is_prompt = self.is_forgetful and seed % 4 in (0, 3)
        # A table's rows reach detectors as vectors, which are missing if any part is.
        self.fits_a_table = seed % 12 not in (5, 8)
        self.period = PERIOD if self.is_timed else 1
        self.kinds = kinds(self.shape, self.period)
        self.rules = {"clock": "time", "max_gap": 3 * PERIOD} if self.is_timed else {}
        self.turns = defaultdict(list)
        for feature in FEATURES:
            feature(self)
        self.events = [event for turn in sorted(self.turns) for event in self.turns[turn]]

    def __repr__(self):
        return f"Scenario({self.seed}) of {self.shape}s with {self.rules}"

    @property
    def detectors(self):
        return {name: kind.template for name, kind in self.kinds.items()}

    @property
    def sampling(self):
        """The detectors that take samples."""
        return {name: template for name, template in self.detectors.items() if name != PAGER}

    @property
    def changeable_rules(self):
        rules = {key: self.rules[key] for key in ("changes", "max_delay", "settle", "lead", "skip")}
        return rules | {"window": None, "label_delay": None}

    def stretches(self):
        """The events from one interruption to the next, each with the one that ends them."""
        events = []
        for event in self.events:
            if isinstance(event, Restart | Idle | Change):
                yield events, event
                events = []
            else:
                events.append(event)
        yield events, None

    def every(self, kind, stream=None):
        chosen = [event for event in self.events if isinstance(event, kind)]
        return [event for event in chosen if stream in (None, event.stream)]

    def incidents(self, stream=None):
        """As they stand after all corrections and withdrawals."""
        found = {}
        for event in self.every(km.Incident | Withdrawal, stream):
            found[event.stream, event.id] = event
        return [event for event in found.values() if isinstance(event, km.Incident)]

    def value(self, sample):
        readings = sample.readings
        if all(x is None for x in readings.values()):
            return None
        shaped = {"number": readings["flow"], "vector": [*readings.values()], "dict": readings}
        return shaped[self.shape]

    def is_missing(self, sample):
        """A dict is missing if it has no reading at all, and a vector if it lacks any."""
        blanks = [x is None for x in sample.readings.values()]
        return all(blanks) if self.shape == "dict" else any(blanks)

    def time(self, sample):
        return sample.at if self.is_timed else None

    def place(self, turn):
        return START + PERIOD * turn if self.is_timed else turn

    def label_place(self, turn):
        """Times fall between samples, so that the oracle need not break ties."""
        return self.place(turn) - self.period // 2

    def samples_in(self, turns, stream):
        found = (event for turn in turns for event in self.turns[turn])
        return [event for event in found if isinstance(event, Sample) and event.stream == stream]

    def some_turn(self):
        return self.random.randrange(20, TURNS - 20)

    def some_rules(self):
        """On the time clock no length ends on a sample, for the same reason."""
        pick, timed = self.random.choice, self.is_timed
        return {
            "changes": pick(["fault", "fault", "shift"]),
            "max_delay": pick([None, 4 * self.period + timed]),
            "settle": pick([0, 3 * self.period + 2 * timed]),
            "lead": pick([0, 3 * self.period + 2 * timed]),
            "skip": pick([0, 8 * self.period + 3 * timed]),
        }


def run_rules(scenario):
    scenario.rules |= scenario.some_rules()
    if scenario.seed % 12 == 4:
        scenario.rules["runs"] = "first"
    if scenario.is_forgetful:
        scenario.rules["history"] = SMALL_HISTORY


def noise(scenario):
    sensors = SENSORS[:1] if scenario.shape == "number" else SENSORS
    for turn in range(TURNS):
        for stream in STREAMS:
            readings = {sensor: round(scenario.random.gauss(0, 1), 3) for sensor in sensors}
            scenario.turns[turn].append(Sample(stream, scenario.place(turn), readings))


def faults_and_their_incidents(scenario):
    """An incident may come early or late, be wrong at first, or be withdrawn."""
    pick, between = scenario.random.choice, scenario.random.randrange
    for stream in STREAMS:
        for number, earliest in enumerate(range(20, TURNS - 40, 65)):
            start, size = earliest + between(20), pick([0.5, 2, 3])
            end = start + between(3, 25)
            for sample in scenario.samples_in(range(start, end), stream):
                sample.readings["flow"] = round(sample.readings["flow"] + size, 3)
            places = scenario.label_place(start), scenario.label_place(end)
            incident = km.Incident(stream, *places, pick(["leak", "jam"]), f"INC-{number}")
            if scenario.is_prompt:
                scenario.turns[start - 15].append(incident)
                continue
            turn = pick([start - 15, start + 2, end + 5, TURNS])
            wrong = incident._replace(start=scenario.label_place(start - 7), end=None, kind=None)
            scenario.turns[turn].append(pick([incident, wrong]))
            later = pick([incident, incident, incident, Withdrawal(stream, incident.id)])
            scenario.turns[turn + between(100)].append(later)


def missing_readings(scenario):
    for stream in STREAMS:
        for length in 1, 1, 2, 9:
            start = scenario.some_turn()
            for sample in scenario.samples_in(range(start, start + length), stream):
                sample.readings = dict.fromkeys(sample.readings)


def blank_sensors(scenario):
    if scenario.shape == "number" or (scenario.shape == "dict" and scenario.fits_a_table):
        return
    chances = {"battery": 0.5 if scenario.shape == "dict" else 0.02, "heat": 0.05, "flow": 0.02}
    for stream in STREAMS:
        for sample in scenario.samples_in(range(TURNS), stream):
            for sensor, chance in chances.items():
                if scenario.random.random() < chance:
                    sample.readings[sensor] = None


def functions_of_dicts(scenario):
    if not scenario.fits_a_table:
        gap = km.Threshold(lambda x: x["flow"] - x["heat"], 2.5)
        scenario.kinds["lambda on a dict"] = Kind(gap, ("flow", "heat"))


def outages(scenario):
    """The first is only a long gap, which is watched."""
    for stream in STREAMS if scenario.is_timed else ():
        for length in 2, 3, 12:
            start = scenario.some_turn()
            for turn in range(start, start + length):
                for sample in scenario.samples_in([turn], stream):
                    scenario.turns[turn].remove(sample)


def outside_alarms(scenario):
    for stream in STREAMS:
        heard = [
            (turn, sample.at)
            for turn in range(1, TURNS)
            for sample in scenario.samples_in([turn], stream)
            if not scenario.is_missing(sample)
        ]
        verbs = ["alarm", "raise", "clear", "alarm"] * 2
        for (turn, at), verb in zip(sorted(scenario.random.sample(heard, 8)), verbs, strict=True):
            scenario.turns[turn].append(Page(stream, at, verb))


def restarts(scenario):
    for is_kill in False, True:
        scenario.turns[scenario.some_turn()].append(Restart(is_kill))


def idle_spell(scenario):
    scenario.turns[scenario.some_turn()].append(Idle())


def settings_that_change_and_change_back(scenario):
    detectors = scenario.sampling
    *removed, altered = scenario.random.sample(sorted(detectors), 8)
    change = Change({"trial": detectors["noisy"]}, tuple(removed), {altered: detectors["chart 0"]})
    if not scenario.is_prompt:
        lengths = {"window": 60 * scenario.period, "label_delay": 20 * scenario.period}
        change = replace(change, rules=scenario.some_rules() | lengths)
    start, stop = sorted([scenario.some_turn(), scenario.some_turn()])
    scenario.turns[start].append(change)
    scenario.turns[stop].append(Change())


FEATURES = [
    run_rules,
    noise,
    faults_and_their_incidents,
    missing_readings,
    blank_sensors,
    functions_of_dicts,
    outages,
    outside_alarms,
    restarts,
    idle_spell,
    settings_that_change_and_change_back,
]

scenario_of = functools.cache(Scenario)
