"""Joins detectors, runs and estimates: monitors and their snapshots."""

from kmstream.monitor.backfiller import Backfiller
from kmstream.monitor.batch import Alarms, Applied, Batch, Edit, RowError
from kmstream.monitor.incidents import Incident
from kmstream.monitor.labels import Which
from kmstream.monitor.monitor import Monitor
from kmstream.monitor.monitored import Monitored
from kmstream.monitor.offline import score
from kmstream.monitor.pooled import Pooled
from kmstream.monitor.rows import Name
from kmstream.monitor.scores import Scores
from kmstream.monitor.snapshot import Snapshot
from kmstream.monitor.streams import Timeline
from kmstream.monitor.tracker import Tracker, monitor_of, tracker_of
from kmstream.monitor.worst import Miss, Noise
from kmstream.runs.edits import HistoryError, LimitError
from kmstream.runs.queries import Label, Runs
from kmstream.runs.settings import Settings

__all__ = [
    "Alarms",
    "Applied",
    "Backfiller",
    "Batch",
    "Edit",
    "HistoryError",
    "Incident",
    "Label",
    "LimitError",
    "Miss",
    "Monitor",
    "Monitored",
    "Name",
    "Noise",
    "Pooled",
    "RowError",
    "Runs",
    "Scores",
    "Settings",
    "Snapshot",
    "Timeline",
    "Tracker",
    "Which",
    "monitor_of",
    "score",
    "tracker_of",
]
