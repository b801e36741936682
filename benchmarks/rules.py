"""How often a backtest's advice errs: the figures of docs/methods.md under "Tuned rules". Seeded.

python -m benchmarks.rules [HISTORIES]

It needs `prometheus` and `promtool`. The tests run the same studies on fewer histories.
"""

import json
import logging
import socket
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import kmstream as km
from benchmarks.accuracy import table
from benchmarks.advice import autocorrelated
from tests import servers

START, STEP, DAY = 1_700_006_400, 300, 288  # a midnight; seconds; steps
STEPS, FAULT, FAULTS = 14 * DAY, 18, 9  # A third week follows, which no advice has seen.
ALL_STEPS = STEPS + 7 * DAY
TICKET_DRAWS = 5  # of unrelated tickets, for each history


class History(NamedTuple):
    """`values` has a row for each series, with NaN where it does not exist.

    Each ticket is what it names, and the steps at which it starts and ends.
    """

    values: np.ndarray
    tickets: list[tuple[str, int, int]]


def fault_starts(rng):
    """Nine in the first two weeks and four in the third, each in a slot of its own."""
    slot = STEPS // FAULTS
    return slot * np.arange(ALL_STEPS // slot) + rng.integers(0, slot - FAULT, ALL_STEPS // slot)


def separate(rng):
    """Four machines, with noise and faults of their own."""
    values, tickets = 50 + 4 * autocorrelated(rng, (4, ALL_STEPS), 0.8), []
    for start in fault_starts(rng):
        values[(unit := rng.integers(4)), start : start + FAULT] += 20
        tickets.append((f"unit-{unit}", start, start + FAULT))
    return History(values, tickets)


def twitching(rng):
    """Six replicas that all twitch at once, three times a day. A ticket names their service."""
    values, starts = 50 + 2 * rng.normal(size=(6, ALL_STEPS)), fault_starts(rng)
    values += 20 * (rng.random(ALL_STEPS) < 3 / DAY)
    for start in starts:
        values[:, start : start + FAULT] += 20
    return History(values, [("api", start, start + FAULT) for start in starts])


def churning(rng, places=4):
    """Pods that live 3 to 9 hours, and are noisy as they start. A ticket names their service."""
    rows = []
    for _ in range(places):
        born = 0
        while born < ALL_STEPS:
            life = 50 + 2 * rng.normal(size=rng.integers(36, 109))
            life[: rng.integers(1, 4)] += 25
            row = np.full(ALL_STEPS + len(life), np.nan)
            row[born : born + len(life)] = life
            rows.append(row[:ALL_STEPS])
            born += len(life)
    values, starts = np.array(rows), fault_starts(rng)
    for start in starts:
        values[:, start : start + FAULT] += 20
    return History(values, [("api", start, start + FAULT) for start in starts])


KINDS = separate, twitching, churning


@contextmanager
def serving(histories, folder, port):
    """The URL of a Prometheus on loopback that has each history, by its metric's name."""
    with (folder / "history").open("w") as file:
        for metric, history in histories.items():
            for unit, row in enumerate(history.values):
                series = f'{metric}{{job="api",unit="unit-{unit}"}}'
                for at in np.flatnonzero(~np.isnan(row)).tolist():
                    file.write(f"{series} {row[at]:.2f} {START + STEP * at}\n")
        file.write("# EOF\n")
    load = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2000h"]
    subprocess.run([*load, "history"], cwd=folder, check=True, capture_output=True)
    flags = ["--storage.tsdb.retention.time=1y", "--query.lookback-delta=1m"]
    with servers.prometheus("prometheus", folder, port, flags=flags) as server:
        yield server.url


def backtest(url, rules, tickets, steps=range(STEPS), **keywords):
    """`rules` are as in a rule file."""
    names, starts, ends = zip(*tickets, strict=True)
    incidents = {"stream": names, "start": list(map(time, starts)), "end": list(map(time, ends))}
    with TemporaryDirectory() as folder:
        file = Path(folder) / "rules.yml"
        file.write_text(json.dumps({"groups": [{"name": "g", "interval": "5m", "rules": rules}]}))
        period = {"since": time(steps[0]), "until": time(steps[-1])}
        return km.evaluate(
            prometheus=url, rules=file, incidents=pa.table(incidents), **period, **keywords
        )


def time(step):
    return datetime.fromtimestamp(START + STEP * int(step), UTC)


def noisy_rule(metric):
    return {"alert": "A", "expr": f"{metric} > 57"}


def with_unrelated_tickets(url, histories, draws=TICKET_DRAWS, **keywords):
    """The tickets name the same series as the true ones do, at any time."""
    rng, advice = np.random.default_rng(1), Counter()
    for metric, history in histories.items():
        for _ in range(draws):
            starts = rng.permutation(fault_starts(rng)[:FAULTS])[: rng.integers(2, FAULTS + 1)]
            names = [name for name, _, _ in history.tickets]
            tickets = list(zip(names, starts, starts + FAULT, strict=False))
            advice[backtest(url, [noisy_rule(metric)], tickets, **keywords).alerts["A"].advice] += 1
    return {"unrelated": advice.total(), "changed wrongly": advice["change"]}


def with_true_tickets(url, histories, **keywords):
    """Each changed rule then runs beside the old one on the third week."""
    row = Counter({"true": len(histories), "changed": 0})
    for metric, history in histories.items():
        old = noisy_rule(metric)
        tuning = backtest(url, [old], history.tickets[:FAULTS], **keywords).alerts["A"].tuning
        if not tuning:
            continue
        new = {"alert": "B", "expr": f"{metric} > {tuning.threshold}", "for": f"{tuning.hold}ms"}
        new["keep_firing_for"] = f"{tuning.keep}ms"
        later = backtest(url, [old, new], history.tickets[FAULTS:], range(STEPS, ALL_STEPS))
        row["changed"] += 1
        for age, name in ("old", "A"), ("new", "B"):
            row[f"{age}: false"] += later.snapshot[name].false_alarms
            row[f"{age}: missed"] += later.snapshot[name].misses
    return dict(row)


def measured(kind, number):
    rng = np.random.default_rng(0)
    histories = {f"load{index}": kind(rng) for index in range(number)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with TemporaryDirectory() as folder, serving(histories, Path(folder), port) as url:
        return with_unrelated_tickets(url, histories) | with_true_tickets(url, histories)


def main():
    logging.getLogger("kmstream").setLevel(logging.ERROR)
    number = int(sys.argv[1]) if sys.argv[1:] else 20
    table("Series", ((kind.__name__, measured(kind, number)) for kind in KINDS))


if __name__ == "__main__":
    main()
