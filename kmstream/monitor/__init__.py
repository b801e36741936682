"""Joins detectors, runs and estimates: monitors, their snapshots, and choosing from them."""

from kmstream.monitor.monitor import Alarms, Monitor
from kmstream.monitor.monitored import Monitored
from kmstream.monitor.offline import score
from kmstream.monitor.scores import Scores
from kmstream.monitor.selection import Recommendation, recommend
from kmstream.monitor.snapshot import Snapshot
from kmstream.monitor.streams import Miss, Noise, Timeline
from kmstream.runs.edits import HistoryError
from kmstream.runs.outcomes import MAX_GROUPS, MAX_KINDS
from kmstream.runs.recall import Label, Runs
from kmstream.runs.settings import Settings

__all__ = [
    "MAX_GROUPS",
    "MAX_KINDS",
    "Alarms",
    "HistoryError",
    "Label",
    "Miss",
    "Monitor",
    "Monitored",
    "Noise",
    "Recommendation",
    "Runs",
    "Scores",
    "Settings",
    "Snapshot",
    "Timeline",
    "recommend",
    "score",
]
