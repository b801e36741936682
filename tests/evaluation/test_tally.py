"""The search's quick counts, against a monitor that really runs each setting."""

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.detectors import Limit
from kmstream.evaluation.recording import run
from kmstream.evaluation.tally import Alarms, Course
from kmstream.evaluation.trial import ALL_HISTORY

STREAMS, LENGTH, FAULT = 5, 2000, 30


def fleet():
    rng, fault = np.random.default_rng(0), np.zeros((STREAMS, LENGTH), bool)
    for stream in fault:
        for start in range(200, LENGTH, 500):
            stream[start + rng.integers(200) :][:FAULT] = True
    columns = {
        "pump": np.repeat(np.arange(STREAMS), LENGTH),
        "t": np.tile(1.7e9 + 60 * np.arange(LENGTH), STREAMS),
        "x": (rng.normal(size=fault.shape) + 0.8 * fault).ravel(),
    }
    return pd.DataFrame(columns | {"fault": fault.ravel()})


@pytest.mark.parametrize("step", [1, 60], ids=["sample clock", "time clock"])
@pytest.mark.parametrize("off_delay", [0, 1, 20])
@pytest.mark.parametrize("rule", [None, "lead", "settle"])
def test_one_run_gives_the_counts_of_any_off_delay(step, off_delay, rule):
    options = {"value": "x", "label": "fault", "stream": "pump"}
    options |= ({"time": "t"} if step > 1 else {}) | ({rule: 15 * step} if rule else {})
    result = km.evaluate(fleet(), {"held": Limit(high=2.4, off_delay=off_delay * step)}, **options)
    scores, recording = result.snapshot["held"], result._trial.recording

    monitor = run(recording.with_rules(history=ALL_HISTORY), {"plain": Limit(high=2.4)})
    tally = Course(recording, None).tally(Alarms.of(monitor, 0), off_delay * step)

    assert 0 < scores.detections < 4 * STREAMS
    assert (tally.waits < 1).sum() == scores.detections
    assert tally.by_stream.sum() == tally.by_block.sum() == scores.false_alarms
    undetected = scores.undetected(FAULT * step).mean / (FAULT * step)
    assert tally.waits.mean() == pytest.approx(undetected, abs=0.5 / FAULT)
    assert tally.stood == pytest.approx(scores.time_in_alarm, 0.05)
