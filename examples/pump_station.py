"""Makes up a pump station's files, as its historian and its maintenance system would export them.

python examples/pump_station.py station

docs/guides/plant.md goes from these files to a detector that runs in the daemon.
"""

import csv
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

PUMPS, DAYS, DAY, FAULTS = 6, 120, 144, 4  # a row every ten minutes; faults on each pump
SENSORS = "Flow", "Temperature", "Vibration"
USUAL, SWING, NOISE = np.array([[120, 55, 2.4], [25, 4, 0.1], [2, 0.8, 0.15]])
PROBLEMS = {"Blocked strainer": [-9, 0, 0], "Worn bearing": [0, 2.5, 0.6]}
HIGH_VIBRATION = 2.95  # the control system's alarm

folder, rng, rows = Path(sys.argv[1]), np.random.default_rng(0), np.arange(DAYS * DAY)
times = [
    f"{datetime(2026, 1, 1) + timedelta(minutes=10 * index):%d.%m.%Y %H:%M}"
    for index in range(DAYS * DAY)
]
demand = np.sin(2 * np.pi * rows / DAY) + 0.4 * np.sin(4 * np.pi * rows / DAY)
(folder / "exports").mkdir(parents=True, exist_ok=True)


def write(name, *lines):
    with (folder / name).open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(lines)


orders, alarms = [], []
for pump in (f"P-{101 + number}" for number in range(PUMPS)):
    noise = lfilter([0.8], [1, -0.6], rng.normal(size=(len(rows), 3)), axis=0)
    values = USUAL + SWING * demand[:, None] + NOISE * noise
    for start in (np.arange(FAULTS) + rng.uniform(0.3, 0.8, FAULTS)) * len(rows) // FAULTS:
        problem, fault = rng.choice(list(PROBLEMS)), int(start) + np.arange(rng.integers(50, 150))
        values[fault] += np.outer(np.minimum((fault - start + 1) / 12, 1), PROBLEMS[problem])
        reported = fault[0] + rng.integers(6, 30)  # people notice after some hours
        orders.append([pump, times[reported], times[fault[-1] + 1], problem])
    for row in np.flatnonzero(np.diff(high := values[:, 2] > HIGH_VIBRATION, prepend=False)):
        alarms.append([times[row], pump, "ALARM" if high[row] else "RTN", "Vibration high"])
    cells = np.char.replace(np.char.mod("%.2f", values), ".", ",")
    cells[rng.random(cells.shape) < 0.0005] = "Bad"
    write(f"exports/{pump}.csv", ["Timestamp", *SENSORS], *np.column_stack([times, cells]))
write("maintenance.csv", ["Equipment", "Reported", "Completed", "Problem"], *orders)
write("alarms.csv", ["Timestamp", "Tag", "Event", "Message"], *alarms)
