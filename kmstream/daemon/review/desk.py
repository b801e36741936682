"""What the live page knows of the whole fleet, which for a large one is some time old."""

from typing import NamedTuple

from kmstream.advice import Standings
from kmstream.advice.standings import Questions
from kmstream.daemon.review.excursions import gap_for
from kmstream.daemon.review.survey import Overview, survey
from kmstream.export.results import Background
from kmstream.monitor import Monitor, Snapshot

_REST = 20  # times as long as a survey took, so that surveys take a twentieth of the time at most
_PATIENCE, _FIRST_PATIENCE = 0.5, 50  # seconds


class Outlook(NamedTuple):
    survey: Overview | None
    focus: str  # the detector most worth a look
    step: float  # the mean time from one sample to the next; 0 if there are no samples


class Desk:
    def __init__(self, monitor: Monitor, questions: Questions) -> None:
        self._monitor, self._questions = monitor, questions
        self._latest = Background(self._look, _REST)

    def outlook(self) -> Outlook:
        if (found := self._latest.latest(_PATIENCE, _FIRST_PATIENCE)) is None:
            raise TimeoutError("the streams' history has not been read yet")
        return found

    def reviewed(self, snapshot: Snapshot) -> dict[str, float]:
        """As `Overview.reviewed`. It never waits long, nor reads before the first verdict."""
        if not self._monitor.has_verdicts:
            return {name: 0 for name, it in snapshot.items() if it.false_alarms}
        found = self._latest.latest(_PATIENCE)
        return found.survey.reviewed() if found and found.survey else {}

    def _look(self) -> Outlook:
        snapshot = self._monitor.snapshot()
        found = survey(self._monitor.cohorts(), gap_for(snapshot.step))
        return Outlook(found, Standings(snapshot, self._questions).focus, snapshot.step)
