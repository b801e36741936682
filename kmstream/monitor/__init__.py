"""Joins detectors, runs and estimates: monitors and their snapshots."""

from kmstream import pickles
from kmstream.monitor.backfill import Backfiller
from kmstream.monitor.batch import Applied, Batch, RowError
from kmstream.monitor.edits import Edit
from kmstream.monitor.feeding import Alarms
from kmstream.monitor.monitor import Monitor, monitor_of, tracker_of
from kmstream.monitor.monitored import Monitored
from kmstream.monitor.offline import score
from kmstream.monitor.pooled import Pooled
from kmstream.monitor.review import Incident, Timeline
from kmstream.monitor.rows import Name
from kmstream.monitor.scores import Scores
from kmstream.monitor.snapshot import Snapshot
from kmstream.monitor.streams import Which
from kmstream.monitor.tracker import Tracker
from kmstream.runs.edits import HistoryError, LimitError
from kmstream.runs.queries import Label, Runs
from kmstream.runs.settings import Settings
from kmstream.runs.trace import Miss, Noise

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

pickles.alias_moved_modules(__name__)
