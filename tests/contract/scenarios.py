"""Seeded stories of a small fleet. A new feature is one more function in `FEATURES`.

The first twelve seeds have each pairing of a clock, a shape of sample and a size of `history`.
"""

import fnmatch
import functools
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace

import kmstream as km
from tests.contract.kinds import PAGER, SENSORS, kinds

STREAMS = {"pump-a": "north", "pump-b": "north", "pump-c": "south"}  # and their groups
TURNS = 300  # in each, every stream may have a sample
START, PERIOD = 1_700_000_000, 10  # on the time clock
SMALL_HISTORY = 30
# Each condition has its key, and a reading there of a pump that runs and of one that is stopped.
RUNNING = {"rpm>100": ("rpm", 1450.0, 3.0), "mode=run": ("mode", "run", "off")}


@dataclass
class Sample:
    stream: str
    at: int
    readings: dict  # by sensor, with None for no reading
    is_running: bool = True
    status: dict = field(default_factory=dict)  # the key of the `running` condition, if any


@dataclass
class Withdrawal:
    stream: str | tuple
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

    def __init__(self, seed, shares=False):
        self.seed, self.random = seed, random.Random(seed)
        self.shares = shares  # whether it has shared incidents, which not every road can carry
        self.is_timed = seed % 2 == 1
        self.shape = ("number", "vector", "dict")[seed % 3]
        self.is_forgetful = seed % 12 >= 6
        # In a prompt scenario nothing is counted again, so forgotten alarms count as they should.
        self.is_prompt = self.is_forgetful and seed % 4 in (0, 3)
        self.omits_blanks = seed % 12 in (2, 11)  # Other dicts have None for no reading.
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
        readings = sample.readings | sample.status
        if self.is_missing(sample):
            return None
        if self.omits_blanks:
            return {sensor: x for sensor, x in readings.items() if x is not None}
        shaped = {"number": readings["flow"], "vector": [*readings.values()], "dict": readings}
        return shaped[self.shape]

    def is_missing(self, sample):
        return all(x is None for x in sample.readings.values())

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

    def read(self, sensor, reading, turns, stream):
        for sample in self.samples_in(turns, stream):
            sample.readings[sensor] = reading

    def blank(self, sensor, turns, stream):
        """A number has only one sensor, whose blanks are missing samples."""
        if self.shape != "number":
            self.read(sensor, None, turns, stream)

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
    scenario.faults = defaultdict(list)  # by stream, the turns of each
    for stream in STREAMS:
        for number, earliest in enumerate(range(20, TURNS - 40, 65)):
            start, size = earliest + between(20), pick([0.5, 2, 3])
            end = start + between(3, 25)
            scenario.faults[stream].append(range(start, end))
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


def shared_incidents(scenario):
    """One pump is first read in the first of them. The others overlap the pumps' own faults."""
    if not scenario.shares:
        return
    pick, between = scenario.random.choice, scenario.random.randrange
    for sample in scenario.samples_in(range(12), "pump-b"):
        sample.readings = dict.fromkeys(sample.readings)
    scopes = ("pump-?",), ("pump-a", "pump-b"), ("*",), ("*-c", "pump-a"), ("pump-c",)
    for number, scope in enumerate(scopes):
        start = 55 * number + between(20) if number else 9
        end = start + between(6, 25)
        for sample in scenario.samples_in(range(start + 4, end), pick(members(scope))):
            if sample.readings["flow"] is not None:
                sample.readings["flow"] = round(sample.readings["flow"] + 3, 3)
        places = scenario.label_place(start), scenario.label_place(end)
        incident = km.Incident(scope, *places, pick(["leak", "outage"]), f"ALL-{number}")
        if scenario.is_prompt:
            scenario.turns[max(start - 15, 0)].append(incident)
            continue
        turn = pick([max(start - 15, 0), start + 2, end + 5, TURNS])
        wrong = incident._replace(start=scenario.label_place(start - 7), end=None, kind=None)
        scenario.turns[turn].append(pick([incident, wrong]))
        later = pick([incident] * 4 + [Withdrawal(scope, incident.id)])
        scenario.turns[turn + between(100)].append(later)


def members(scope):
    return [name for name in STREAMS if any(fnmatch.fnmatch(name, part) for part in scope)]


def missing_readings(scenario):
    for stream in STREAMS:
        for length in 1, 1, 2, 9:
            start = scenario.some_turn()
            for sample in scenario.samples_in(range(start, start + length), stream):
                sample.readings = dict.fromkeys(sample.readings)


def mixed_rates(scenario):
    """The battery is read on every fifth turn, and on one pump only from halfway."""
    for stream, first in zip(STREAMS, [0, 3, TURNS // 2], strict=True):
        blank_turns = set(range(TURNS)) - set(range(first, TURNS, 5))
        scenario.blank("battery", blank_turns, stream)


def blank_cells(scenario):
    for stream in STREAMS:
        for sensor, share in {"heat": 0.05, "flow": 0.02}.items():
            turns = scenario.random.sample(range(TURNS), int(share * TURNS))
            scenario.blank(sensor, turns, stream)


def sensors_that_die(scenario):
    """One dies before a fault, one at a fault's onset, and one for good with a reading far out.

    Just when a sensor counts as silent depends on how its usual gap is measured. So the last
    reading is either harmless, or the other sensor is as far out until the doubt is over.
    """
    if scenario.shape == "number":
        return
    before, onset = scenario.faults["pump-a"][1].start - 25, scenario.faults["pump-b"][2].start
    for stream, sensor, turn in ("pump-a", "heat", before), ("pump-b", "flow", onset):
        scenario.read(sensor, 0.0, [turn - 1], stream)
        scenario.blank(sensor, range(turn, turn + 55), stream)
    end = TURNS - 40
    scenario.read("heat", 4.0, range(end - 15, end), "pump-c")
    scenario.read("flow", 4.0, range(end - 15, end + 25), "pump-c")
    scenario.blank("heat", range(end, TURNS), "pump-c")


def outages(scenario):
    """The first is only a long gap, which is watched."""
    for stream in STREAMS if scenario.is_timed else ():
        for length in 2, 3, 12:
            start = scenario.some_turn()
            for turn in range(start, start + length):
                for sample in scenario.samples_in([turn], stream):
                    scenario.turns[turn].remove(sample)


def a_fault_that_silences_its_stream(scenario):
    fault = scenario.faults["pump-c"][1]
    for sample in scenario.samples_in(range(fault.start - 2, fault.stop + 2), "pump-c"):
        sample.readings = dict.fromkeys(sample.readings)


def stops(scenario):
    """A stopped pump reads far out. Where the status is blank, the last one holds."""
    if scenario.shape != "dict" or scenario.omits_blanks:
        return
    condition = list(RUNNING)[(scenario.seed + 1 + scenario.seed // 12) % 2]
    scenario.rules |= {"running": condition, "skip": 0}
    key, on, off = RUNNING[condition]
    for stream in STREAMS:
        fault, starts = scenario.faults[stream][0], [scenario.some_turn() for _ in range(2)]
        stopped = {*range(starts[0], starts[0] + 2), *range(starts[1], starts[1] + 15)}
        if stream == "pump-a":
            stopped.update(range(fault.start - 2, fault.stop + 2))
        is_running = False
        for turn in range(TURNS):
            for sample in scenario.samples_in([turn], stream):
                sample.status = {key: None}
                if not scenario.is_missing(sample) and scenario.random.random() > 0.1:
                    is_running = turn not in stopped
                    sample.status = {key: on if is_running else off}
                sample.is_running = is_running
                if not is_running and sample.readings["flow"] is not None:
                    sample.readings["flow"] = -9.0


def empty_rows(scenario):
    """On the time clock they are as if they had not been sent, even within an outage."""
    if not scenario.is_timed:
        return
    (first, *_) = scenario.turns[0]
    for stream in STREAMS:
        for turn in scenario.random.sample(range(TURNS), TURNS // 5):
            blanks, status = dict.fromkeys(first.readings), dict.fromkeys(first.status)
            scenario.turns[turn].append(
                Sample(stream, scenario.place(turn) + 3, blanks, status=status)
            )


def outside_alarms(scenario):
    for stream in STREAMS:
        heard = [
            (turn, sample.at)
            for turn in range(1, TURNS)
            for sample in scenario.samples_in([turn], stream)
            if sample.is_running and not scenario.is_missing(sample)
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
        if "running" in scenario.rules:  # What was not watched after a start cannot be counted.
            del change.rules["skip"]
    start, stop = sorted([scenario.some_turn(), scenario.some_turn()])
    scenario.turns[start].append(change)
    scenario.turns[stop].append(Change())


FEATURES = [
    run_rules,
    noise,
    faults_and_their_incidents,
    shared_incidents,
    mixed_rates,
    blank_cells,
    sensors_that_die,
    missing_readings,
    outages,
    a_fault_that_silences_its_stream,
    stops,
    empty_rows,
    outside_alarms,
    restarts,
    idle_spell,
    settings_that_change_and_change_back,
]

scenario_of = functools.cache(Scenario)
