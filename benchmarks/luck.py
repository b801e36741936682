"""Both errors of the test of chance, on public data and on simulated fleets. Seeded.

python -m benchmarks.luck [STUDY...]

The reference moves a setting's own alarms round in time, on all streams by one offset, and counts
how often they then catch as many faults.
"""

import logging
import sys
from functools import partial

import numpy as np
import pandas as pd

import kmstream as km
from benchmarks.accuracy import table
from benchmarks.public import DAY, START, Fleet, batadal, cloud, nab, skab
from kmstream.advice import assess
from kmstream.detectors import CUSUM, Limit, Standardise, Whiten

STEP = 300
TRIES, PLAIN = 10_000, 0.001  # The reference calls a setting skilled below this p-value.


def simulated(rng, shift, *, labels="own", twitches=0, churn=False, streams=20, events=12):
    """Two weeks of five-minute samples, with spikes, and with faults of half an hour.

    labels: "own" faults on one stream each; faults on all streams, labelled on "each"; or "shared"
        incidents that name all streams and show on a third of them.
    twitches: the spells in a day in which all the streams are loud.
    churn: each stream is pods that live 3 to 9 hours, and are noisy as they start.
    """
    length = 14 * DAY // STEP
    times = START + STEP * np.arange(length)
    values = rng.normal(size=(streams, length))
    values += (rng.random(values.shape) < 0.0003) * rng.exponential(6, values.shape)
    spells = np.convolve(rng.random(length) < twitches * STEP / DAY, np.ones(12), "same")
    values += 4 * spells * rng.random(values.shape)
    pods = np.zeros(values.shape, int)
    for stream in range(streams * churn):
        pods[stream] = rng.integers(36, 108, length).cumsum().searchsorted(np.arange(length))
        values[stream] *= 1 + np.exp(-(np.arange(length) - pods[stream].searchsorted(pods[stream])))
    names = np.array([[f"s{stream}-{pod}" for pod in row] for stream, row in enumerate(pods)])

    incidents = []
    for start in rng.choice(np.arange(100, length - 6, 12), events, replace=False):
        size = {"own": 1, "each": streams, "shared": streams // 3}[labels]
        struck = rng.choice(streams, size, replace=False)
        values[struck, start : start + 6] += shift
        named = ["*"] if labels == "shared" else names[struck, start]
        incidents += [(name, times[start], times[start] + 6 * STEP) for name in named]
    columns = {"stream": names.ravel(), "time": np.tile(times, streams), "x": values.ravel()}
    incidents = pd.DataFrame(incidents, columns=["stream", "start", "end"])
    return Fleet(pd.DataFrame(columns), incidents, DAY)


REAL = {"Cloud monitoring": cloud, "NAB": nab, "BATADAL": batadal, "SKAB": skab}
FLEETS = {
    "Separate faults": simulated,
    "Streams that twitch together": partial(simulated, twitches=1),
    "The same, with faults on all streams at once": partial(simulated, twitches=1, labels="each"),
    "Shared incidents": partial(simulated, labels="shared"),
    "The same, with twitches": partial(simulated, labels="shared", twitches=1),
    "Churn": partial(simulated, churn=True),
    "Churn, twitches and faults at once": partial(simulated, churn=True, twitches=1, labels="each"),
    "Churn, twitches and shared incidents": partial(
        simulated, churn=True, twitches=1, labels="shared"
    ),
}
LIMITS = km.sweep(Limit(high=0), high=np.arange(2.5, 8.1, 0.5).tolist(), on_delay=[0, 300, 600])
HEIGHTS = [3, 4, 5, 6, 8, 11, 16, 24, 40]
UNITLESS = {  # These suit signals of any scale, and raise both levels and pulses.
    **km.sweep(Standardise() | Limit(high=0), high=HEIGHTS, on_delay=[0, 600]),
    **km.sweep(Whiten() | Limit(high=0), high=HEIGHTS),
    **km.sweep(CUSUM(), threshold=[4 * height for height in HEIGHTS]),
}


def reference(fleet, scores, rng):
    """The share of offsets at which the alarms catch as many faults as they did."""
    trace, spans = scores.trace(), fleet.spans
    offsets = np.append(0, rng.uniform(0, spans["max"].max() - spans["min"].min(), TRIES))
    raised = {
        name: trace.alarms.at[trace.alarms.stream == row] for row, name in trace.names.items()
    }
    caught = np.zeros(len(offsets))
    for named, start, end in fleet.incidents.itertuples(index=False):
        alive = spans[(spans["min"] < end) & (start <= spans["max"])]
        hit = np.zeros(len(offsets), bool)
        for stream in alive.index if named == "*" else alive.index.intersection([named]):
            first, last = spans.loc[stream]
            alarms = np.concatenate([raised[stream], raised[stream] + last - first])
            moved = first + (start - first + offsets) % (last - first)
            hit |= alarms.searchsorted(moved + end - start) > alarms.searchsorted(moved)
        caught += hit
    return np.mean(caught >= caught[0])


def agreement(fleets, detectors):
    """How many of the settings that the reference finds skilled are shown to beat chance."""
    rng, verdicts = np.random.default_rng(31), []
    for fleet in fleets:
        snapshot = fleet.evaluate(detectors).snapshot
        for name, setting in assess(snapshot).items():
            verdicts.append((reference(fleet, snapshot[name], rng) < PLAIN, setting.beats_chance))
    skilled, shown = np.array(verdicts).T
    return {
        "settings": len(shown),
        "reference p < 0.001": int(skilled.sum()),
        "of those, beat chance": int((skilled & shown).sum()),
        "others that do": int((~skilled & shown).sum()),
    }


def advice(fleets, detectors=None):
    """With no `detectors`, each fleet gets a search."""
    choices = [fleet.evaluate(detectors).recommendation for fleet in fleets]
    skilled = [any(one.beats_chance for one in choice.settings.values()) for choice in choices]
    return {
        "tries": len(choices),
        "recommends": np.mean([bool(choice.name) for choice in choices]).item(),
        "any beats chance": np.mean(skilled).item(),
    }


def real_true():
    rows = []
    for title, read in REAL.items():
        fleet = read()
        result = fleet.evaluate()
        name = result.search.name
        scores = result.snapshot[name]
        row = {
            "caught in the choice": f"{scores.detections} of {len(scores.delays)}",
            "luck": f"{scores.luck:.2g}",
            "status": str(result.recommendation.status[name]),
        }
        rows.append((title, row | agreement([fleet], dict(result._trial.templates))))
    table("True labels; a search's settings", rows)
    rows = ((title, agreement([REAL[title]()], UNITLESS)) for title in ("Cloud monitoring", "NAB"))
    table("True labels; 36 given settings", rows)


def real_moved(searches=40, sweeps=200):
    rng = np.random.default_rng(32)

    def moved(title, tries):
        # SKAB's faults all begin at one age, so one offset would make labels that only lag.
        fleet = REAL[title]()
        return (fleet.moved(rng, together=title != "SKAB") for _ in range(tries))

    table("Moved labels; a search", ((title, advice(moved(title, searches))) for title in REAL))
    rows = (
        (title, advice(moved(title, sweeps), UNITLESS)) for title in ("Cloud monitoring", "NAB")
    )
    table("Moved labels; 36 given settings", rows)


def simulated_true(fleets=5):
    rng = np.random.default_rng(33)
    rows = (
        (title, agreement((make(rng, 2.5) for _ in range(fleets)), LIMITS))
        for title, make in FLEETS.items()
    )
    table("Shifts of 2.5 sigma; 36 limits", rows)


def simulated_unrelated(fleets=200):
    rng = np.random.default_rng(34)
    rows = (
        (title, advice((make(rng, 0) for _ in range(fleets)), LIMITS))
        for title, make in FLEETS.items()
    )
    table("Unrelated labels; 36 limits", rows)


STUDIES = real_true, real_moved, simulated_true, simulated_unrelated

if __name__ == "__main__":
    logging.getLogger("kmstream").setLevel(logging.ERROR)
    for study in STUDIES:
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()
