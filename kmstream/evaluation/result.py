"""What an evaluation found, as objects, text, JSON and a report."""

import io
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kmstream.advice import Comparison, Questions, Recommendation, Standings, Status, compare
from kmstream.advice.pick import Holdout, Search, Use
from kmstream.advice.standings import require_among
from kmstream.caching import cached_property
from kmstream.compiled import Floats
from kmstream.detectors.banks import sensors_read
from kmstream.evaluation import deployment
from kmstream.evaluation.choice import behind_columns
from kmstream.evaluation.keywords import FilePath
from kmstream.evaluation.recording import AlarmLog, Recording
from kmstream.evaluation.trial import Trial
from kmstream.export.json import Json, to_json
from kmstream.export.plots.signal import STRETCHES, Signal, thinned
from kmstream.export.results import Bootstraps, Results, Review, review
from kmstream.inputs.alarms import PULSE, STANDS
from kmstream.inputs.options import option
from kmstream.monitor import Name, Settings, Snapshot

if TYPE_CHECKING:
    from rich.console import RenderableType

log = logging.getLogger(__name__)

# A report draws this many streams, of which the best setting may choose only so many.
_MOST_STREAMS, _MOST_FOR_THE_BEST = 32, 20
_MOST_DETECTORS = 64  # With more than this, a report marks only the shortlist's alarms.


class Printed(ABC):
    """A result that prints as the command does."""

    @abstractmethod
    def json(self) -> Json:
        """What `--json` prints, as plain data."""

    @abstractmethod
    def rendered(self, *, full: bool = False) -> "RenderableType":
        """For rich to print; with `full`, every setting and every score."""

    def __rich__(self) -> "RenderableType":
        return self.rendered()

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        console = Console(file=text, width=100, color_system=None, force_jupyter=False)
        console.print(self, crop=False)
        return text.getvalue().rstrip()


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Printed):
    """The result of `km.evaluate`. It prints as the command does, and never changes.

    comparison: with `compare`, the differences between two detectors.
    search: what the search found, if no detectors were given.
    use: how to run the pick, if a search found it or it was saved.
    """

    _trial: Trial
    standings: Standings
    _pick: str | None
    _rules: Settings  # as they were given, before `fit_first` added to `skip`
    _about: str  # the arguments, for the report
    _lists_worst: bool
    comparison: Comparison | None = None
    search: Search | None = None
    use: Use | None = None
    _query: deployment.Table = field(default_factory=dict)  # that gave the data

    @property
    def snapshot(self) -> Snapshot:
        """Each detector's scores."""
        return self._trial.snapshot

    @property
    def recent(self) -> Snapshot | None:
        """The scores of the last `window`, if there is one."""
        return self._trial.recent

    @property
    def bootstrap(self) -> Bootstraps | None:
        """Each detector's resampled ARL and ADD, if they were asked for."""
        return self._trial.bootstrap

    @property
    def questions(self) -> Questions:
        return self.standings.questions

    @property
    def recommendation(self) -> Recommendation | None:
        """None if detectors were given without `min_arl`."""
        return self.standings.recommendation

    @property
    def holdout(self) -> Holdout | None:
        """How the pick did on held-out data, if there were any."""
        return self.standings.holdout

    @property
    def detector(self) -> object:
        """The pick, as a template for a `Monitor`, with all that it has been fitted to.

        A ValueError says why if there is no pick, or if it failed on the held-out data.
        """
        if self.holdout and self.holdout.failure:
            raise ValueError(self.holdout.refusal)
        if self._pick is None:
            raise ValueError(f"there is no pick: {self.recommendation or 'that needs min_arl'}")
        return self.template(self._pick)

    def template(self, name: str) -> object:
        """Any setting, as `detector` gives the pick. Held-out data have checked only the pick."""
        require_among("name", name, self._trial.templates)
        template, recording = self._trial.templates[name], self._trial.recording
        if not self._rules.running or recording.holds_dicts or recording.holds_vectors:
            return template
        # Live samples are dicts that also have the condition's key, which is not to be watched.
        if len(recording.columns) == 1 or sensors_read(template) == "all":
            return behind_columns(template, recording.columns)
        return template

    def compare(self, a: str, b: str) -> Comparison:
        """`km.compare` of two detectors, by name."""
        deadline = self.questions.deadline
        return compare(self.snapshot[a], self.snapshot[b], deadline=deadline, names=(a, b))

    def save(self, path: FilePath, name: str | None = None) -> Use:
        """Writes the pick as settings for `kmstream serve`, and returns how to run it from there.

        It replaces no file, and refuses a pick that failed on the held-out data. With a
        `name`, it writes that setting in place of the pick.
        """
        template = self.detector if name is None else self.template(name)
        return deployment.save(path, template, self._rules, self.questions, self._query)

    def json(self) -> Json:
        return to_json(self._results)

    def rendered(self, *, full: bool = False) -> "RenderableType":
        from kmstream.export.terminal import render

        return render(self._results, full=full)

    def _repr_html_(self) -> str:
        from kmstream.export.report import notebook_html

        return notebook_html(self._results)

    def report(self, path: FilePath, deploy: Mapping[str, str] | None = None) -> None:
        """Writes a self-contained page. The detectors run again if their alarms were not kept."""
        from kmstream.export.report import report

        page, columns = page_path(path), self._trial.recording.columns
        self._trial.monitor()  # All detectors then run once together, and not one by one.
        thorough = review(self.standings, self.standings.worth_a_look, worst=True)
        html = report(
            replace(self._results, review=thorough),
            _signals(self._trial, self.standings.shortlist, thorough),
            title=f"Detectors on {', '.join(columns[:3])}{', …' if len(columns) > 3 else ''}",
            about={"Options": self._about},
            deploy=deploy,
        )
        page.write_text(html, encoding="utf-8")
        log.info("The report is in %s", page)

    @cached_property
    def _results(self) -> Results:
        """Waits until it is needed, since the detectors that it reviews may have to run again."""
        standings = self.standings
        reviewed = standings.worth_a_look
        if not self._lists_worst:
            # If the labels lag, the pick may be so dull that it alarms only after them. The alarms
            # of a noisier setting would show that.
            too_noisy = standings.having(Status.TOO_NOISY)
            noisier = [name for name in standings.shortlist if name in too_noisy]
            reviewed = list(dict.fromkeys([standings.focus, *noisier[:1]]))
        if self._pick:  # With no labels, the standings know nothing of a search's pick.
            reviewed = list(dict.fromkeys([self._pick, *reviewed]))
        return Results(
            standings,
            self.recent,
            review(standings, reviewed, worst=self._lists_worst),
            bootstrap=self.bootstrap,
            comparison=self.comparison,
            search=self.search,
            holdout=self.holdout,
            use=self.use,
        )


def page_path(path: FilePath) -> Path:
    # After `--report *.csv`, with the page's name forgotten, a data file would be overwritten.
    if (page := Path(path)).suffix.lower() not in (".html", ".htm"):
        wanted = "the name of a page to write, such as out.html"
        raise ValueError(f"{option('report')} needs {wanted}, not {page}")
    if not page.parent.is_dir():
        raise ValueError(f"{option('report')}: there is no folder {page.parent}")
    return page


def _signals(trial: Trial, shortlist: list[str], worst: Review) -> list[Signal]:
    """A few streams for the report to draw.

    First come those in which the best setting went wrong, then those in which the others did, then
    labelled ones, and then any.
    """
    recording = trial.recording
    numbers: dict[Name, int] = {name: number for number, name in enumerate(recording.streams)}
    troubled = _troubled(worst, shortlist[:1])[:_MOST_FOR_THE_BEST]
    troubled += _troubled(worst, shortlist[1:]) + _troubled(worst, trial.templates)
    labelled = np.unique(recording.labels.streams).tolist()
    ranked = dict.fromkeys([*(numbers[name] for name in troubled), *labelled, *numbers.values()])
    streams = list(ranked)[:_MOST_STREAMS]
    if recording.log:
        lines = {stream: _alarm_line(recording.log, stream) for stream in streams}
    else:
        lines = _sample_lines(recording, streams)
    marked = list(trial.templates) if len(trial.templates) <= _MOST_DETECTORS else shortlist
    return [
        Signal.of(trial.monitor(), stream, x, y, marked)._replace(
            stream=recording.streams[stream], value=recording.columns[0], is_thinned=True
        )
        for stream, (x, y) in lines.items()
    ]


def _troubled(worst: Review, detectors: Iterable[str]) -> list[Name]:
    """Each detector's noisiest stream and last miss, then each one's second, and so on."""
    lists = []
    for name in detectors:
        lists.append([noise.stream for noise in worst.noisiest[name]])
        lists.append([miss.stream for miss in reversed(worst.missed[name])])
    return [stream for rank in zip_longest(*lists) for stream in rank if stream is not None]


def _sample_lines(recording: Recording, streams: list[int]) -> dict[int, Floats]:
    """Each stream's places and first column. Chunks are thinned one by one, to fit in memory."""
    pieces: dict[int, list[Floats]] = {stream: [] for stream in streams}
    done, last = dict.fromkeys(streams, 0), dict.fromkeys(streams, np.empty((2, 0)))
    for chunk in recording.number_chunks():
        chunk = chunk.part(np.isin(chunk.streams, streams))
        for stream in np.unique(chunk.streams).tolist():
            part = chunk.part(chunk.streams == stream)
            values, times = part.values, part.times
            x = times / 1e6 if len(times) else done[stream] + np.arange(len(values))
            y = values.reshape(len(values), -1)[:, 0]
            done[stream] += len(values)
            # A row with no reading of this sensor breaks its line only if it was not watched.
            is_drawn = np.isfinite(y) if len(times) else np.isfinite(y) | ~part.present
            if is_drawn.any():
                x, y = x[is_drawn], y[is_drawn]
            points = np.hstack([last[stream], [x, y]])  # An outage may lie between two chunks.
            last[stream] = points[:, -1:].copy()
            size = int(recording.lengths[stream]) // STRETCHES + 1
            pieces[stream].append(thinned(points[0], points[1], size, recording.settings.max_gap))
    return {stream: np.hstack(pieces[stream]) for stream in streams}


def _alarm_line(alarm_log: AlarmLog, stream: int) -> Floats:
    """A log has no signal, so its line is 1 while an alarm stands, and else 0."""
    raised, cleared = alarm_log.of_stream(stream)
    cleared = np.select([cleared == PULSE, cleared == STANDS], [raised, alarm_log.until], cleared)
    # Each edge has two points, so that the line is upright there.
    start, end = [alarm_log.since[stream]], [alarm_log.until]
    times = np.concatenate([start, raised, raised, cleared, cleared, end])
    rises = np.repeat([0, 0, 1, 0, -1, 0], [1, *[len(raised)] * 4, 1])
    order = np.argsort(times, kind="stable")
    standing = np.where(np.cumsum(rises[order]) > 0, 1.0, 0.0)
    return thinned(times[order] / 1e6, standing, len(times) // STRETCHES + 1, None)
