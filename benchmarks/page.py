"""What the live page's answers cost the daemon, on a small fleet and on a large one."""

import json
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from timing import show

from kmstream.daemon import Config, Daemon
from kmstream.daemon.web.review import survey
from kmstream.monitor import tracker_of

DETECTORS = "Limit:high=2.5,2.6,2.7,2.8,2.9,3,3.2,3.4"
ASKED = {
    "overview": "overview",
    "queue": "queue",
    "ranking": "streams?detector=Limit(high=3)",
    "search": "streams?detector=Limit(high=3)&search=77",
    "a stream": "stream?stream=pump-7",
    "a thumbnail": "samples?stream=pump-7&from=0&to=200",
}


def cost(work, rounds=3):
    """The least processor time, over all this process's threads."""
    spent = []
    for _ in range(rounds):
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)
    return show(min(spent))


def feed(daemon, streams, ticks):
    rng, starts = np.random.default_rng(0), [b'{"stream":"pump-%d"' % n for n in range(streams)]
    starts *= max(100_000 // streams, 1)
    for _ in range(ticks * streams // len(starts)):
        values = rng.normal(size=len(starts)).tolist()
        daemon.submit(
            b"\n".join(map(b'%b,"value":%.3f}'.__mod__, zip(starts, values, strict=True)))
        )


def measure(streams, ticks):
    with tempfile.TemporaryDirectory() as state:
        config = Config(listen="127.0.0.1:0", state=Path(state), detectors=DETECTORS)
        with Daemon(config) as daemon:
            feed(daemon, streams, ticks)

            def get(path):
                with urlopen(f"{daemon.url}/page/{path}") as answer:
                    return json.load(answer)

            print(f"{streams:,} streams of {ticks:,} samples, {get('facts')['awaiting']:,} items")
            for name, path in ASKED.items():
                print(f"  {name}: {cost(lambda path=path: get(path))}")
            cohorts = tracker_of(daemon.monitor).cohorts
            print(f"  a pass over all history: {cost(lambda read=cohorts: survey(read(), 30))}")


if __name__ == "__main__":
    measure(100, 10_000)
    measure(8, 500_000)
    measure(100_000, 100)
