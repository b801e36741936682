"""An older journal is replayed with its samples and detectors as its release took them."""

import shutil
from pathlib import Path

import pytest

from kmstream import Restarting, Snapshot, Threshold
from kmstream.daemon.store import folder as folders
from kmstream.detectors import Column, Limit
from tests.daemon.format1.story import Learning, Sticky, samples
from tests.daemon.test_state import opened, post
from tests.oracle import counted

STORED = Path(__file__).with_name("format1")


def runs(snapshot, names):
    return [counted(snapshot[name]) for name in names]


def test_plain_detectors_and_factories_have_the_alarms_that_they_had(configure, folder):
    shutil.copytree(STORED / "state", folder)
    killed, continued = (
        Snapshot.loads((STORED / name).read_bytes()) for name in ("killed.json", "continued.json")
    )
    assert killed["learning"].false_alarms != killed["made"].false_alarms
    # These two go on as they did, if they are wrapped as the changelog says.
    wrapped = {"sticky": Restarting(Sticky()), "made": Restarting(Learning)}
    detectors = wrapped | {"learning": Learning()}
    with opened(configure(), detectors) as store:
        assert runs(store.state.monitor.snapshot(), detectors) == runs(killed, detectors)
    with opened(configure(), detectors) as store:
        post(store, *samples(120, 200))
        assert runs(store.state.monitor.snapshot(), wrapped) == runs(continued, wrapped)


@pytest.mark.parametrize(
    ("detector", "whole", "unused_blank", "used_blank"),
    [
        (Column(0) | Limit(high=9), [0, 0], [0, 0], [0, None]),
        (Column("a") | Limit(high=9), {"a": 0}, {"a": 0, "b": None}, {"a": None, "b": 0}),
        (Threshold(lambda x: x["a"], 9), {"a": 0}, {"a": 0, "b": None}, {"a": None, "b": 0}),
    ],
)
def test_a_journal_of_format_2_has_the_missing_samples_and_gaps_that_it_had(
    configure, monkeypatch, detector, whole, unused_blank, used_blank
):
    config = configure(monitor__clock="time", monitor__max_gap=5)
    values = {0: whole, 1: unused_blank, 2: used_blank, 3: whole, 50: whole}
    events = [{"stream": "s", "value": x, "time": 5000 + at} for at, x in values.items()]
    events.append({"stream": "s", "incident": {"start": 5000 + 20, "end": 5000 + 30}})
    with monkeypatch.context() as patch:
        patch.setattr(folders, "FORMAT", 2)
        with opened(config, {"d": detector}) as store:
            post(store, *events)
    with opened(config, {"d": detector}) as store:
        snapshot = store.state.monitor.snapshot()
        assert (snapshot.missing, counted(snapshot["d"])[1]) == (1, {})
        assert snapshot["d"].clean.counts.totals.watched == 2
        post(store, {"stream": "s", "value": used_blank, "time": 5000 + 51})
        assert store.state.monitor.snapshot().missing == 1
