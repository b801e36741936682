"""The right answer to a scenario, and the check of a road's answer against it.

Each detector is updated by hand, with no monitor and only its own sensors' readings.
`tests.oracle` then turns its alarms into runs.
"""

import copy
import functools
import math
from collections import Counter

import pytest

import kmstream as km
from kmstream.detectors.templates import is_level
from kmstream.detectors.timing import Clock, attach
from tests import oracle
from tests.contract.kinds import PAGER
from tests.contract.scenarios import SMALL_HISTORY, START, STREAMS, Page, Sample, members

RUN_RULES = "changes", "runs", "max_delay", "settle", "lead", "skip"


@functools.cache
def right_alarms(scenario, name, stream):
    """Each as where it was raised and where it cleared: the same for a pulse, None if it stands."""
    kind = scenario.kinds[name]
    if name == PAGER:
        return _pages(scenario.every(Page, stream))
    return (_by_hand if kind.is_seeded else _alone_in_a_monitor)(scenario, kind, stream)


def _pages(pages):
    alarms = []
    for page in pages:
        raised = alarms.pop()[0] if page.verb == "clear" else page.at
        alarms.append((raised, None if page.verb == "raise" else page.at))
    return alarms


def _by_hand(scenario, kind, stream):
    detector, alarms = copy.deepcopy(kind.by_hand), []
    takes_time = attach(detector, Clock(scenario.is_timed, scenario.rules.get("max_gap")))
    for sample in scenario.every(Sample, stream):
        readings = {sensor: sample.readings[sensor] for sensor in kind.reads}
        if not sample.is_running or not kind.needs(x is not None for x in readings.values()):
            if hasattr(detector, "skip"):
                detector.skip()
            continue
        x = readings if len(readings) > 1 else readings[kind.reads[0]]
        detector.update(x, **({"time": sample.at} if takes_time else {}))
        stands = bool(alarms) and alarms[-1][1] is None
        if detector.drift_detected and not stands:
            alarms.append((sample.at, None if is_level(detector) else sample.at))
        elif stands and not detector.drift_detected:
            alarms[-1] = alarms[-1][0], sample.at
    return alarms


def _alone_in_a_monitor(scenario, kind, stream):
    monitor = km.Monitor({"alone": kind.template}, **scenario.rules)
    return [
        (sample.at, sample.at)
        for sample in scenario.every(Sample, stream)
        if monitor.update(stream, scenario.value(sample), scenario.time(sample))
    ]


def _case(scenario, name, stream):
    """On the time clock each second is one of the oracle's samples, named by the time it ends."""
    origin = START if scenario.is_timed else 0
    watched, instants, outages, before = set(), set(), set(), None
    for sample in scenario.every(Sample, stream):
        at = sample.at - origin
        if scenario.is_missing(sample):
            continue
        if not sample.is_running:
            before = None
            continue
        watched.add(at)
        if scenario.is_timed and before is None:
            instants.add(at)
        elif scenario.is_timed and at - before > scenario.rules["max_gap"]:
            outages.update(range(before + 1, at))
            instants.update(range(before + 1, at + 1))
        elif scenario.is_timed:
            watched.update(range(before + 1, at))
        before = at
    length, raised, standing = at + 1, set(), set()
    for at, cleared in right_alarms(scenario, name, stream):
        raised.add(at - origin)
        standing.update(range(at - origin, length if cleared is None else cleared - origin))
    shift = scenario.is_timed - origin  # a label's time is the start of the first second after it
    incidents = scenario.incidents(stream)
    changes = {incident.start + shift: incident.kind for incident in incidents}
    recoveries = {incident.end + shift for incident in incidents}
    missing = set(range(length)) - watched
    case = oracle.Case(length, raised | standing, changes, recoveries, missing, instants, outages)
    return case, standing


def _shared(scenario):
    """Each shared incident, after its start and end as the oracle has them."""
    shift = 1 - START if scenario.is_timed else 0
    incidents = [one for one in scenario.incidents() if isinstance(one.stream, tuple)]
    return [((one.start + shift, one.end + shift), one) for one in incidents]


@functools.cache
def right_scores(scenario, name):
    rules = {key: scenario.rules[key] for key in RUN_RULES if key in scenario.rules}
    if scenario.is_timed and rules["max_delay"]:
        rules["max_delay"] -= 1  # a delay of one second is the oracle's delay of 0
    runs, early, stood, clean = Counter(), 0, 0, 0
    shared, sharers = _shared(scenario), {}
    for stream, group in STREAMS.items():
        case, standing = _case(scenario, name, stream)
        kinds, spans = case.changes, [span for span, one in shared if stream in members(one.stream)]
        case = oracle.sharing(case, spans, rules["changes"])
        sharers[stream] = case, standing
        cleans, delays, under_alarm = oracle.follow_all(case, **rules, levels=standing)
        delays = [run for run in delays if run.start not in dict(spans)]
        for run in cleans + delays:
            duration, is_alarm = case.duration(run.samples), run.outcome == "alarm"
            if run in cleans:
                kind, clean = "clean", clean + duration
            else:
                kind, early = kinds[run.start], early + run.early
                duration = 0 if run.early else duration - (not scenario.is_timed)
            runs.update([(part, kind, duration, is_alarm) for part in ("fleet", group)])
        stood += case.duration(under_alarm)
    for (start, _), incident in shared:
        streams = members(incident.stream)
        if joint := oracle.follow_shared([sharers[stream] for stream in streams], start, **rules):
            (length, run), groups = joint, {STREAMS[stream] for stream in streams}
            duration = 0 if run.early else length - (not scenario.is_timed)
            parts = "fleet", *(groups if len(groups) == 1 else ())
            runs.update([(part, incident.kind, duration, run.outcome == "alarm") for part in parts])
            early += run.early
    return _scores(runs, early, stood / (stood + clean) if stood + clean else None)


def found_scores(snapshot, name, groups=None):
    """A miss that is censored just short of a whole second is rounded up to it."""
    runs, fleet = Counter(), snapshot[name]
    for part, each in {"fleet": snapshot, **(groups or snapshot.groups)}.items():
        scores = each[name]
        tables = {kind: oracle.counted(scores.of_kind(kind))[1] for kind in scores.kinds}
        for kind, table in (tables | {"clean": oracle.counted(scores)[0]}).items():
            for (duration, is_alarm), count in table.items():
                runs[part, kind, round(duration), bool(is_alarm)] += count
    return _scores(runs, fleet.early, fleet.time_in_alarm, fleet.failures)


def _scores(runs, early, time_in_alarm, failures=0):
    share = time_in_alarm and round(time_in_alarm, 9)
    return {**runs, "early": early, "time in alarm": share, "failures": failures}


def found_alarms(scores):
    """By stream, as far back as its history goes."""
    trace, found = scores.trace(), {}
    alarms = trace.alarms
    for row, at, cleared in zip(alarms.stream, alarms.at, alarms.cleared, strict=True):
        alarm = int(at), None if math.isnan(cleared) else int(cleared)
        found.setdefault(trace.names[row], []).append(alarm)
    return found


def forgets(scenario, name, stream):
    alarms = right_alarms(scenario, name, stream)
    signals = sum(1 if cleared in (at, None) else 2 for at, cleared in alarms)
    return scenario.is_forgetful and signals > SMALL_HISTORY


def _difference(found, right):
    extra, lacking = [x for x in found if x not in right], [x for x in right if x not in found]
    return f"have {extra[:4]}, and lack {lacking[:4]}"


def _faults(scenario, arrival, name):
    for stream in STREAMS if arrival.alarms else ():
        right, found = right_alarms(scenario, name, stream), arrival.alarms(name).get(stream, [])
        if forgets(scenario, name, stream):
            right = right[-max(len(found), SMALL_HISTORY // 2 - 1) :]
        if scenario.rules.get("runs") == "first":  # nothing after the first raise counts
            right, found = [at for at, _ in right[:1]], [at for at, _ in found[:1]]
        if found != right:
            yield f"{name}: its alarms on {stream} {_difference(found, right)}"
            return
    # A label cannot revise the runs between alarms that have been forgotten.
    if scenario.is_prompt or not any(forgets(scenario, name, stream) for stream in STREAMS):
        right = right_scores(scenario, name).items()
        found = found_scores(arrival.snapshot, name, arrival.groups).items()
        if found != right:
            yield f"{name}: its scores {_difference(found, right)}"


def check(scenario, arrivals):
    """Fails with every detector that is wrong, since which ones they are is the best clue."""
    faults, checked = [], 0
    for arrival in arrivals:
        if arrival.incidents is not None:
            found = {incident[:5] for incident in arrival.incidents}
            assert found == {incident[:5] for incident in scenario.incidents()}
        for name in arrival.names:
            faults += _faults(scenario, arrival, name)
            checked += 1
    assert checked
    if faults:
        pytest.fail("\n".join([repr(scenario), *faults]), pytrace=False)
