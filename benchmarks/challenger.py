"""How often a challenger is ever called better, when one looks again after every 10 changes.

The alarms are simulated, so the truth is known. `python -m benchmarks.challenger [FLEETS]`.
"""

import sys

import numpy as np

import kmstream as km
from benchmarks.advice_history import Fleet, logs_of
from kmstream.advice import challenge
from kmstream.formatting import text_table

NORMAL, FAULT, CHANGES, LOOKS = 1000, 400, 10, 20
DELAY, ARL = 20, 200  # of the detector in use
CASES = {  # each challenger's delay and ARL, as multiples of those
    "5 that are no different": [(1, 1)] * 5,
    "1 twice as quick, but just 20% noisier": [(0.5, 1 / 1.2)],
    "1 twice as quiet, but just 20% slower": [(1.2, 2)],
    "1 twice as quick and as quiet, and 4 no different": [(0.5, 2), *[(1, 1)] * 4],
}
TOGETHER = {  # These have common faults on 20 streams, which also twitch together.
    "2 that are no different": [(1, 1)] * 2,
    "1 twice as quick, and four times as quiet": [(0.5, 4)],
}


def first_verdicts(habits, rng):
    """After how many changes `challenge`, and a plain `compare`, first favour a challenger."""
    habits = {"in use": (1, 1)} | {f"rival {i}": habit for i, habit in enumerate(habits)}
    monitor, plain = km.Monitor(dict.fromkeys(habits, km.External())), None
    changes = NORMAL + (NORMAL + FAULT) * np.arange(CHANGES)
    for look in range(1, LOOKS + 1):
        alarms = {}
        for name, (delay, arl) in habits.items():
            which, ages = np.nonzero(rng.random((CHANGES, NORMAL)) < 1 / (arl * ARL))
            delays = (rng.geometric(1 / (1 + delay * DELAY), CHANGES) - 1).clip(max=FAULT - 1)
            alarms[name] = np.append(changes[which] - NORMAL + ages, changes + delays)
        monitor.mark_many(look, changes)
        monitor.mark_many(look, changes + FAULT, False)
        monitor.record(look, alarms, watched=(0, changes[-1] + FAULT))
        snapshot = monitor.snapshot()
        found = challenge(snapshot, "in use")
        for comparison in found.comparisons.values():
            if min(comparison.undetected.ci[1], comparison.false_alarm_rate.ci[1]) < 0:
                plain = plain or look * CHANGES
        if found.better:
            return look * CHANGES, plain
    return None, plain


def first_verdict_together(habits, rng):
    """After how many common faults `challenge` first favours a challenger."""
    rivals = {f"rival {i}": (300 * delay, 1 / arl) for i, (delay, arl) in enumerate(habits)}
    habits, fleet = {"in use": (300, 1)} | rivals, Fleet(faults=CHANGES, false_alarms=10, twitch=1)
    monitor = logs_of(habits)
    for look in range(LOOKS // 2):
        fleet.feed(monitor, rng, habits, since=look * CHANGES * fleet.slot)
        if challenge(monitor.snapshot(), "in use").better:
            return (look + 1) * CHANGES
    return None


if __name__ == "__main__":
    fleets, rng = int(sys.argv[1]) if sys.argv[1:] else 100, np.random.default_rng(0)
    rows = [("challengers", "called better", "after, median", "a 95% interval favoured one")]
    for case, habits in CASES.items():
        verdicts = [first_verdicts(habits, rng) for _ in range(fleets)]
        ours, plain = (
            [answer for answer in each if answer] for each in zip(*verdicts, strict=True)
        )
        after = f"{np.median(ours):.0f} changes" if ours else "-"
        rows.append((case, f"{len(ours)} of {fleets}", after, f"{len(plain)} of {fleets}"))
    for case, habits in TOGETHER.items():
        ours = [answer for _ in range(fleets) if (answer := first_verdict_together(habits, rng))]
        after = f"{np.median(ours):.0f} common faults" if ours else "-"
        rows.append((f"Together: {case}", f"{len(ours)} of {fleets}", after, "-"))
    print(text_table(rows))
