"""A scrape, against prometheus_client only writing out the same series; and the other outputs."""

import numpy as np
from prometheus_client import generate_latest
from timing import race, show

import kmstream as km
from kmstream.advice.standings import Questions, Standings
from kmstream.export.json import to_json
from kmstream.export.report import report
from kmstream.export.results import Results
from kmstream.simulate import Fleet


class Finished:
    def __init__(self, families):
        self.collect = lambda: families


def measure(streams, ticks, groups=0, **rules):
    sweep = km.sweep(km.detectors.CUSUM(mean=0, std=1), threshold=np.linspace(3, 9, 16))
    monitor, data = km.Monitor(sweep, **rules), Fleet(streams, hazard=1e-3).take(ticks)
    names, labels, places = map(np.array, zip(*data.labels, strict=True))
    monitor.mark_many(names, places, labels == "change")
    for stream in range(streams if groups else 0):
        monitor.assign(stream, f"site {stream % groups}")
    monitor.update_many(data.streams, data.values)
    collector, questions = km.Collector(monitor, min_arl=1000), Questions(min_arl=1000)
    families = collector.collect()
    scrape, writing, as_json, as_page = race(
        lambda: lambda: generate_latest(collector),
        lambda: lambda: generate_latest(Finished(families)),
        lambda: lambda: to_json(Results(Standings(monitor.snapshot(), questions))),
        lambda: lambda: report(Results(Standings(monitor.snapshot(), questions))),
    )
    series = sum(len(family.samples) for family in families)
    print(f"16 detectors, {streams:,} streams of {ticks:,} samples, {groups} groups, {rules}")
    print(f"  a scrape of {series:,} series {show(scrape)}, of which writing them {show(writing)}")
    print(f"  JSON {show(as_json)}, report {show(as_page)}")


measure(10, 1000)
measure(10_000, 1000)
measure(1000, 4000, groups=10, window=10**6)
