"""The ways from a scenario to scores. A new road is one function with `@road`.

It takes a scenario and an empty folder, and yields an `Arrival` for each snapshot that it makes.
"""

import copy
import itertools
import json
import pickle
import random
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import kmstream as km
from kmstream.advice.standings import Questions
from kmstream.daemon import config
from kmstream.detectors.specs import spec_or_nothing
from kmstream.evaluation import deployment
from kmstream.monitor import Batch, Edit, Settings
from tests.contract.answers import found_alarms
from tests.contract.kinds import PAGER
from tests.contract.scenarios import STREAMS, Change, Idle, Page, Restart, Sample, Withdrawal
from tests.contract.serving import Served

ROADS = {}
FEW = 0, 5, 7, 8  # seeds that have both clocks, each shape, stops, and each kind of `history`


@dataclass
class Arrival:
    snapshot: km.Snapshot
    names: object  # of the detectors that it must have
    groups: dict = None  # their snapshots, if the road's own has none
    alarms: object = None  # from a detector's name to its alarms by stream, if the road tells them
    incidents: list = None


def road(takes=lambda scenario: True, quick=FEW, shares=True):
    """`takes` says which scenarios go this way. Those whose seeds are not `quick` count as slow.

    `shares` says whether it can carry shared incidents.
    """

    def add(function):
        ROADS[function] = takes, quick, shares
        return function

    return add


def traced(snapshot, names, **more):
    return Arrival(snapshot, names, alarms=lambda name: found_alarms(snapshot[name]), **more)


def held_by(monitor, names):
    return traced(monitor.snapshot(), names, incidents=monitor.incidents())


# In one process


def edit_of(event, after=0):
    match event:
        case km.Incident(stream, start, end, kind, id):
            return Edit("incident", stream, start, kind, end, after, id=id)
        case Withdrawal(stream, id):
            return Edit("withdraw_incident", stream, after=after, id=id)
        case Page(stream, at, verb):
            return Edit(verb, stream, at, PAGER, after=after)


def columns_of(scenario, samples):
    times = [sample.at for sample in samples] if scenario.is_timed else None
    return [sample.stream for sample in samples], list(map(scenario.value, samples)), times


def one_by_one(scenario, monitor, events):
    for event in events:
        match event:
            case Sample(stream):
                monitor.update(stream, scenario.value(event), scenario.time(event))
            case km.Incident():
                monitor.mark_incident(*event[:5])
            case Withdrawal(stream, id):
                monitor.withdraw_incident(stream, id)
            case Page(stream, at, verb) if PAGER in monitor.detectors:
                alarm = {"alarm": at, "raise": (at, None), "clear": (None, at)}[verb]
                monitor.record(stream, {PAGER: [alarm]})


def in_columns(scenario, monitor, events):
    for are_samples, some in itertools.groupby(events, lambda event: isinstance(event, Sample)):
        if are_samples:
            monitor.update_many(*columns_of(scenario, list(some)))
        else:
            one_by_one(scenario, monitor, some)
            monitor.snapshot()  # so that later labels revise what has been counted


def as_one_batch(scenario, monitor, events):
    samples, edits = [], []
    for event in events:
        if isinstance(event, Sample):
            samples.append(event)
        elif edit := edit_of(event, len(samples)):
            edits.append(edit)
    monitor.apply(Batch(*columns_of(scenario, samples), edits=edits))


def new_monitor(scenario, detectors):
    monitor = km.Monitor(detectors, **scenario.rules)
    for stream, group in STREAMS.items():
        monitor.assign(stream, group)
    return monitor


def unbroken(scenario, detectors, feed):
    monitor = new_monitor(scenario, detectors)
    feed(scenario, monitor, scenario.events)
    return held_by(monitor, detectors)


@road()
def update(scenario, folder):
    yield unbroken(scenario, scenario.detectors, one_by_one)


@road(quick=range(12))
def update_many(scenario, folder):
    yield unbroken(scenario, scenario.detectors, in_columns)


@road(takes=lambda scenario: scenario.shape == "dict")
def update_many_with_a_frame(scenario, folder):
    monitor, samples = new_monitor(scenario, scenario.sampling), scenario.every(Sample)
    monitor.mark_incidents(scenario.incidents())
    streams, _, times = columns_of(scenario, samples)
    frame = pd.DataFrame([sample.readings | sample.status for sample in samples])
    monitor.update_many(streams, frame, times)
    yield traced(monitor.snapshot(), scenario.sampling)


@road()
def apply(scenario, folder):
    yield unbroken(scenario, scenario.detectors, as_one_batch)


def alone(scenario, name):
    """A monitor refuses a label that none of its detectors remembers, so the pager may join it."""
    names = [name, PAGER] if scenario.is_forgetful and not scenario.is_prompt else [name]
    return unbroken(scenario, {name: scenario.detectors[name] for name in names}, in_columns)


@road(quick=[7])
def each_detector_alone(scenario, folder):
    for name in scenario.sampling:
        yield alone(scenario, name)


@road()
def streams_in_reverse(scenario, folder):
    monitor = new_monitor(scenario, scenario.detectors)
    for event in scenario.every(km.Incident | Withdrawal):
        if event.stream not in STREAMS:
            one_by_one(scenario, monitor, [event])
    for stream in reversed(STREAMS):
        events = scenario.every(Sample | Page | km.Incident | Withdrawal, stream)
        in_columns(scenario, monitor, events)
    yield held_by(monitor, scenario.detectors)


@road()
def saved_and_loaded(scenario, folder):
    monitor, path = new_monitor(scenario, scenario.detectors), folder / "monitor.db"
    for events, interruption in scenario.stretches():
        in_columns(scenario, monitor, events)
        match interruption:
            case Restart(is_kill=True):
                monitor = pickle.loads(pickle.dumps(monitor))
            case Restart():
                monitor.save(path)
                monitor = km.Monitor.load(path)
            case Idle():
                monitor.apply(Batch(edits=[Edit("idle", stream) for stream in STREAMS]))
            case Change(added=added, rules=rules):
                monitor.save(path)
                rules = scenario.changeable_rules | rules
                monitor = km.Monitor.load(path, scenario.detectors | added, **rules)
    yield held_by(monitor, scenario.detectors)


@road(shares=False)
def monitored(scenario, folder):
    """A wrapper runs the very detector that it is given, so it seeds none."""
    for name, template in scenario.sampling.items():
        if not scenario.kinds[name].is_seeded:
            continue
        snapshots = {stream: wrapped(scenario, template, stream) for stream in STREAMS}
        by_group = {group: [] for group in STREAMS.values()}
        for stream, group in STREAMS.items():
            by_group[group].append(snapshots[stream])
        groups = {group: named(name, some) for group, some in by_group.items()}
        alarms = {s: found_alarms(*each.values()).get(0, []) for s, each in snapshots.items()}
        yield Arrival(named(name, snapshots.values()), [name], groups, {name: alarms}.get)


def wrapped(scenario, template, stream):
    wrapper = km.Monitored(copy.deepcopy(template), **scenario.rules)
    for incident in scenario.incidents(stream):
        wrapper.mark_change(incident.start, incident.kind)
        wrapper.mark_recovery(incident.end)
    for sample in scenario.every(Sample, stream):
        wrapper.update(scenario.value(sample), scenario.time(sample))
    return wrapper.snapshot()


def named(name, snapshots):
    (scores,) = km.Snapshot.total(list(snapshots)).values()
    return {name: scores}


# Recorded data


def tables_of(scenario):
    """The samples, the incidents, and the keywords that tell `evaluate` of them."""
    samples = scenario.every(Sample)
    rows = [
        {"pump": sample.stream, "site": STREAMS[sample.stream], "at": sample.at}
        | sample.readings
        | sample.status
        for sample in samples
    ]
    fields = "stream", "start", "end", "kind"
    incidents = [dict(zip(fields, incident, strict=False)) for incident in scenario.incidents()]
    for incident in incidents:
        if incident["stream"] not in STREAMS:
            incident["stream"] = json.dumps(incident["stream"])
    keywords = {"stream": "pump", "group": "site", "value": list(samples[0].readings)}
    keywords |= {"time": "at"} if scenario.is_timed else {}
    keywords |= {
        key: rule for key, rule in scenario.rules.items() if key not in ("clock", "history")
    }
    return pa.Table.from_pylist(rows), pa.Table.from_pylist(incidents), keywords


@road()
def evaluate_a_frame(scenario, folder):
    samples, incidents, keywords = tables_of(scenario)
    frame, detectors = samples.to_pandas(), scenario.sampling
    result = km.evaluate(frame, detectors, incidents=incidents, jobs=1, worst=True, **keywords)
    yield traced(result.snapshot, detectors)


@road()
def evaluate_files(scenario, folder, jobs=1):
    samples, incidents, keywords = tables_of(scenario)
    half = len(samples) // 2
    pyarrow.csv.write_csv(samples[:half], first := folder / "first.csv")
    pyarrow.parquet.write_table(samples[half:], second := folder / "second.parquet")
    pyarrow.csv.write_csv(incidents, log := folder / "incidents.csv")
    result = km.evaluate([first, second], scenario.sampling, incidents=log, jobs=jobs, **keywords)
    yield Arrival(result.snapshot, scenario.sampling)


@road(takes=lambda scenario: scenario.is_timed)
def evaluate_a_long_table(scenario, folder):
    """Only times can say which rows make one sample. Rows of bad quality are left out."""
    samples, incidents, keywords = tables_of(scenario)
    sensors, rows = keywords.pop("value"), []
    for row in samples.to_pylist():
        others = {column: cell for column, cell in row.items() if column not in sensors}
        for place, sensor in enumerate(sensors):
            # A long table's sensors are sorted by name, and a vector's must keep their places.
            tag = f"{place} {sensor}" if scenario.shape == "vector" else sensor
            if row[sensor] is not None or sensor == "flow":
                rows.append(others | {"tag": tag, "reading": row[sensor], "quality": "good"})
    rows += [row | {"reading": 77.0, "quality": "bad"} for row in rows[::9]]
    random.Random(0).shuffle(rows)
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), file := folder / "long.csv")
    keywords |= {"sensor": "tag", "value": "reading", "where": "quality=good"}
    result = km.evaluate(file, scenario.sampling, incidents=incidents, worst=True, **keywords)
    yield traced(result.snapshot, scenario.sampling)


@road(quick=())
def evaluate_in_two_jobs(scenario, folder):
    return evaluate_files(scenario, folder, jobs=2)


# The daemon


@road(quick=[5, 10])
def daemon_and_its_state(scenario, folder):
    """It is stopped, killed, left idle and set otherwise. Then `evaluate` reads its state."""
    with Served(scenario, folder, scenario.detectors) as served:
        for events, interruption in scenario.stretches():
            served.send(events)
            served.undergo(interruption)
        yield held_by(served.monitor, scenario.detectors)
    result = km.evaluate(served.state, scenario.sampling, jobs=1)
    yield Arrival(result.snapshot, scenario.sampling)


@road(quick=[3, 8])
def backfill(scenario, folder):
    """All but one of the detectors come late, and carry on from their backfill."""
    first = {name: scenario.detectors[name] for name in ("learning step", PAGER)}
    cut = len(scenario.events) * 2 // 3
    with Served(scenario, folder, first) as served:
        served.send(scenario.events[:cut])
        served.undergo(Change())
        served.send(scenario.events[cut:])
        yield held_by(served.monitor, scenario.detectors)


@road(quick=[5])
def saved_picks(scenario, folder):
    """A model, and each detector that text can name, is saved as a pick. One daemon runs all."""
    picks = {}
    for name, template in scenario.sampling.items():
        if spec_or_nothing(template) or name == "model":
            file = folder / f"{len(picks)}.toml"
            deployment.save(file, template, Settings(**scenario.rules), Questions(), {})
            settings = config.load(file)
            (picks[name],) = km.detectors.parse_specs(settings.detectors).values()
    assert settings.monitor.settings() == Settings(**scenario.rules)
    assert {"chart 0", "limit 0", "rate", "fitted step", "river"} <= picks.keys()
    with Served(scenario, folder, picks | {PAGER: km.External()}) as served:
        served.send(scenario.events)
        yield held_by(served.monitor, picks)


# Spark


def spark_rows(scenario, events):
    """Spark has no incidents, so it is told where each one's labels were and where they are."""
    known = {}
    for sequence, event in enumerate(events):
        match event:
            case Sample(stream, at):
                rows = [{"at": at, "value": scenario.value(event), "group": STREAMS[stream]}]
            case Page(_, at, verb):
                rows = [{"at": at, "label": verb, "detector": PAGER}]
            case km.Incident() | Withdrawal():
                places = known.pop((event.stream, event.id), ())
                rows = [{"at": at, "label": "withdraw"} for at in places]
                if isinstance(event, km.Incident):
                    rows.append({"at": event.start, "label": "change", "kind": event.kind})
                    rows.append({"at": event.end, "label": "recovery"})
                    known[event.stream, event.id] = event.start, event.end
            case _:
                rows = []
        for place, row in enumerate(rows):
            if row["at"] is not None:
                yield row | {"stream": event.stream, "sequence": 4 * sequence + place}


def spark_table(scenario, rows, scale=1):
    """In no order, as Spark's rows have none."""
    rows = [row | {"at": row["at"] * scale} for row in random.Random(0).sample(rows, len(rows))]
    value = pa.array([scenario.value(sample) for sample in scenario.every(Sample)]).type
    columns = {"stream": pa.string(), "at": pa.int64(), "value": value, "sequence": pa.int64()}
    columns |= dict.fromkeys(["label", "kind", "detector", "group"], pa.string())
    return pa.Table.from_pylist(rows, pa.schema(columns))


@road(shares=False)
def spark_shard(scenario, folder):
    """Each micro-batch meets a shard that was restored from bytes."""
    pytest.importorskip("pyspark")
    from kmstream.spark.shard import Shard

    shard = Shard(km.Monitor(scenario.detectors, **scenario.rules))
    scale = 10**6 if scenario.is_timed else 1
    rows, latest = list(spark_rows(scenario, scenario.events)), 0
    for start in range(0, len(rows), 250):
        batch = rows[start : start + 250]
        latest = max([latest, *(row["at"] * scale for row in batch if "value" in row)])
        shard.take(spark_table(scenario, batch, scale), latest)
        assert shard.report().reasons == []
        shard = Shard.loads(shard.dumps(), scenario.detectors)
    yield Arrival(shard.report().snapshots[0], scenario.detectors)


def spark_cluster(scenario, spark):
    """This road is taken in tests/spark, which has a session."""
    from kmstream.spark import evaluate

    rows = spark.createDataFrame(spark_table(scenario, list(spark_rows(scenario, scenario.events))))
    snapshot = evaluate(rows, scenario.detectors, shards=4, **scenario.rules)
    yield Arrival(snapshot, scenario.detectors)
