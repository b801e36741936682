"""Monitors that have watched something."""

import numpy as np

import kmstream as km
from kmstream.advice import Questions, Standings
from kmstream.detectors.readings import Readings
from kmstream.export.results import Results, review
from kmstream.simulate import Fleet, Gaussian

START = 1_700_000_000  # 2023-11-14 22:13:20 UTC
MARKUP = '</script><img src=x onerror="window.ran=1"><b>$x$</b> [red]&amp;'


def results_of(snapshot, questions=None, recent=None, *, worst=False, **fields):
    standings = Standings(snapshot, questions or Questions())
    if worst:
        fields["review"] = review(standings, [], worst=True)
    return Results(standings, recent, **fields)


def charts(*limits):
    return km.sweep(km.Threshold(abs, threshold=3), threshold=limits)


def watched(detectors=None, *, streams=10, ticks=1000, timed=False, hazard=0.003, **rules):
    """Even streams are in the group "even", and their changes are leaks. A sample takes 60 s."""
    rules |= {"clock": "time", "max_gap": 100} if timed else {}
    monitor = km.Monitor(detectors or charts(2, 3, 9), **rules)
    data = Fleet(streams, model=Gaussian(after=2), hazard=hazard).take(ticks)
    for stream in range(0, streams, 2):
        monitor.assign(stream, "even")
    for stream, label, index in data.labels:
        at = START + 60 * index if timed else index
        if label == "change":
            monitor.mark_change(stream, at, None if stream % 2 else "leak")
        else:
            monitor.mark_recovery(stream, at)
    times = START + 60 * np.arange(ticks).repeat(streams) if timed else None
    monitor.update_many(data.streams, data.values, times)
    return monitor


def by_hand(name="high", stream="pump", kind=None, group=None):
    """Clean runs of 2, 4, 2+, 3+ and delays of 1, 2+: the ARL is 3.5 and the ADD at least 1.5."""
    monitor = km.Monitor({name: km.Threshold(abs, threshold=3)})
    if group:
        monitor.assign(stream, group)
    monitor.update_many(stream, [0, 9, 0, 0, 0, 9, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0])
    for change, recovery in [(8, 10), (13, 16)]:
        monitor.mark_change(stream, change, kind)
        monitor.mark_recovery(stream, recovery)
    monitor.end(stream)
    return monitor


def uneven():
    """The threshold 3 keeps an ARL of 100 over all streams, but the group "loud" needs 4."""
    monitor = watched(charts(3, 4), streams=30)
    monitor.assign("pump", "loud")
    for start in range(0, 3000, 300):
        monitor.mark_change("pump", start + 290)
        monitor.mark_recovery("pump", start + 300)
    monitor.update_many("pump", (([0] * 57 + [3.5]) * 5 + [9] * 10) * 10)
    return monitor


def paged_early():
    """Each of 12 pumps pages three times, 40, 30 and 20 s before its incident is opened."""
    monitor = km.Monitor({"pager": km.External()}, clock="time", max_gap="1h")
    for pump in range(12):
        opened = START + 20_000 + 3000 * pump
        monitor.mark_incident(pump, opened, opened + 600)
        pages = [opened - 40, opened - 30, opened - 20]
        monitor.record(pump, {"pager": pages}, watched=(START, START + 86_400))
    return monitor


def with_a_dead_sensor(name="flow", stream="pump", dead_from=3000, timed=False):
    """The quicker detector reads a sensor that dies. Each of 40 faults shows on both sensors."""
    detectors = {
        "quick": km.detectors.Column(name) | km.Threshold(abs, threshold=3),
        "slow": km.detectors.Column("head") | km.Threshold(abs, threshold=3),
    }
    monitor = km.Monitor(detectors, **({"clock": "time", "max_gap": 100} if timed else {}))
    values, places = np.zeros((6000, 2)), START + 60 * np.arange(6000) if timed else np.arange(6000)
    for onset in range(50, 2850, 70):
        values[onset, 0] = values[onset + 3, 1] = 9
        monitor.mark_incident(stream, int(places[onset]), int(places[onset + 6]))
    values[dead_from:, 0] = np.nan
    monitor.update_many(stream, Readings([name, "head"], values), places if timed else None)
    return monitor
