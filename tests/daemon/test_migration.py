"""A journal of format 1 is replayed with its detectors run as that release ran them."""

import shutil
from pathlib import Path

from kmstream import Restarting, Snapshot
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
