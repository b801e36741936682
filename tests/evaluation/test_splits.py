"""No split parts a piece of evidence, and its two sides add up to the whole."""

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.detectors import Limit
from kmstream.evaluation.recording import run
from kmstream.evaluation.splits import later_time, split

START, LIMIT = 1.7e9, {"high": Limit(high=2.5)}


def recording_of(spans, faults, **options):
    """A sample a minute on each stream's span. A fault is streams, a first and a last minute."""
    rng, frames = np.random.default_rng(0), {}
    for name, (first, stop) in spans.items():
        minutes = np.arange(first, stop)
        frames[name] = pd.DataFrame({"t": START + 60 * minutes, "x": rng.normal(size=len(minutes))})
    incidents = pd.DataFrame(
        [(name, START + 60 * start, START + 60 * end) for name, start, end in faults],
        columns=["stream", "start", "end"],
    )
    result = km.evaluate(frames, LIMIT, value="x", time="t", incidents=incidents, **options)
    return result._trial.recording


def fleet(streams):
    return {f"s{number}": (0, 3000) for number in range(streams)}


def minute(held):
    return (held.since / 1e6 - START) / 60


def test_the_tags_of_one_pump_are_not_held_out_against_each_other():
    recording = recording_of(fleet(6), [(name, 500, 560) for name in fleet(6)])
    chosen, held = split(recording)
    assert chosen.streams == recording.streams
    assert minute(held) == pytest.approx(2000, abs=1)


def test_streams_whose_faults_begin_together_go_to_one_side():
    pairs = [(f"s{number}", 100 + 300 * (number // 2) + number % 2) for number in range(12)]
    chosen, held = split(recording_of(fleet(12), [(name, at, at + 30) for name, at in pairs]))
    assert held.since is None
    assert len(held.recording.streams) == 4
    for number in range(0, 12, 2):
        assert (f"s{number}" in chosen.streams) == (f"s{number + 1}" in chosen.streams)


def test_shared_incidents_are_split_between_faults():
    """The last third would begin in the second one."""
    recording = recording_of(fleet(6), [("*", 500, 600), ("*", 1900, 2100), ("*", 2600, 2700)])
    chosen, held = split(recording)
    assert minute(held) == pytest.approx(2100, abs=1)
    before, after = run(chosen, LIMIT).snapshot()["high"], held.snapshot(LIMIT)["high"]
    assert (len(before.delays), len(after.delays), after.pieces) == (2, 1, 1)


def test_the_cut_keeps_out_of_a_lead():
    faults = [("s0", 100, 110), ("s0", 500, 510), ("s0", 2020, 2050), ("s0", 2060, 2070)]
    faults += [("s0", 700, 710), ("s0", 900, 910)]
    _, held = later_time(recording_of(fleet(1), faults, lead="30m"))
    assert minute(held) == pytest.approx(2070, abs=1)


def test_a_fault_with_no_end_does_not_stop_a_split():
    faults = [("s0", 100, 9000), ("s1", 500, 510), ("s1", 2500, 2510)]
    _, held = later_time(recording_of(fleet(2), faults))
    assert len(held.snapshot(LIMIT)["high"].delays) == 1


@pytest.mark.parametrize("rules", [{}, {"skip": "20m", "settle": "10m"}])
def test_later_time_counts_the_streams_that_begin_in_it(rules):
    pods = {f"pod{number}": (100 * number, 100 * number + 330) for number in range(30)}
    recording = recording_of(pods, [("*", at, at + 20) for at in (450, 1550, 2850)], **rules)
    chosen, held = later_time(recording)
    whole, before = (run(part, LIMIT).snapshot()["high"] for part in (recording, chosen))
    after = held.snapshot(LIMIT)["high"]
    assert before.false_alarms + after.false_alarms == whole.false_alarms
    assert (len(before.delays), len(after.delays)) == (2, 1)
    first, second, both = (part.clean.counts.totals.watched for part in (before, after, whole))
    assert first + second == pytest.approx(both, abs=4 * 60)  # a step on each pod that is cut
    assert second > both / 4
    noisy = after.trace().noisiest(30)
    assert sum(stream.false_alarms for stream in noisy) == after.false_alarms
    assert all(pods[stream.stream][1] > minute(held) for stream in noisy)
