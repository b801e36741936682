"""Turns scores into advice: which setting to use, how two differ, and whether the labels lag."""

from kmstream.advice.assessment import Assessment, Status, assess
from kmstream.advice.challenge import Challenge, challenge
from kmstream.advice.comparison import Comparison, compare
from kmstream.advice.crowding import Hint, hints
from kmstream.advice.flooding import Load, StreamLoad, load
from kmstream.advice.standings import Questions, Recommendation, Standings, recommend
from kmstream.survival import chance_bound

__all__ = [
    "Assessment",
    "Challenge",
    "Comparison",
    "Hint",
    "Load",
    "Questions",
    "Recommendation",
    "Standings",
    "Status",
    "StreamLoad",
    "assess",
    "challenge",
    "chance_bound",
    "compare",
    "hints",
    "load",
    "recommend",
]
