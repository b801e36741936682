"""Replays a journal of an earlier format to what the release that wrote it had in memory.

Before format 3 a sample was missing if it lacked any reading that a detector used.

In format 1 there is more to it. Its senders have had their answers, so all that it took must be
taken, and all that it refused must be refused. That release judged each edit by the history that
was left after the rows before it. So an edit can turn out too old halfway through a message, and
then the replay starts again without that message.

That release also ran factories, and detectors that are not river's, in a way of its own. They run
so again for the replay, and their states are then given back in the form in which it stored them.
"""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np
from river import base

from kmstream import pickles
from kmstream.compiled import Ints
from kmstream.daemon.intake.delivery import Delivery, DropReason, Outcome
from kmstream.daemon.intake.ordering import in_the_future, read_places
from kmstream.daemon.store.journal import Journal
from kmstream.daemon.store.state import Notes, State
from kmstream.detectors import External
from kmstream.detectors.banks import sensors_read
from kmstream.detectors.engine.objects import UNMADE
from kmstream.detectors.readings import is_blank
from kmstream.detectors.templates import Template, is_factory, maker
from kmstream.monitor import Batch, Edit, LimitError, Monitor, Name, RowError, Tracker, storage
from kmstream.monitor.feeding import Fed, Feeder
from kmstream.monitor.samples import SampleColumns
from kmstream.runs.migration import watching_as_before

_Parts = Mapping[str, bytes]
_Restore = Callable[[_Parts, Mapping[str, Template] | None, Mapping[str, object]], Monitor]
# Why an edit was too old, by the number of its delivery in the replay and its own in the delivery.
_TooOldEdits = dict[tuple[int, int], Exception]


class _TooOld(Exception):
    pass


@contextmanager
def watching_as_in(journal_format: int, tracker: Tracker) -> Iterator[None]:
    """In this block samples are missing, and streams are watched, as they were in that format."""
    if journal_format >= 3:
        yield
        return
    feeder, tracker.feeder = tracker.feeder, _WholeSampleFeeder(tracker.streams)
    tracker.feeder.listener = feeder.listener
    with watching_as_before(tracker.streams.ledger):
        yield
    tracker.feeder = feeder


class _WholeSampleFeeder(Feeder):
    def feed(self, samples: SampleColumns, rows: Ints | None = None, believe: bool = False) -> Fed:
        if isinstance(samples.values, list):
            is_needed: dict[frozenset[str], bool] = {}
            is_whole = np.array([self._is_whole(x, is_needed) for x in samples.values], bool)
        else:
            is_whole = np.isfinite(samples.values)
            if is_whole.ndim > 1:
                is_whole = np.asarray(is_whole.all(axis=1))
        return super().feed(samples._replace(present=samples.present & is_whole), rows, believe)

    def _is_whole(self, x: Any, is_needed: dict[frozenset[str], bool]) -> bool:
        """`is_needed` remembers whether a detector needs any of some blank keys."""
        if not isinstance(x, dict):
            return x is not None and bool(np.isfinite(x).all())
        blanks = frozenset(key for key, reading in x.items() if is_blank(reading))
        if blanks and blanks not in is_needed:
            templates = self._streams.templates.values()
            is_needed[blanks] = any(_needs(template, x, blanks) for template in templates)
        return not is_needed.get(blanks)


def _needs(template: Template, x: dict[str, Any], blanks: frozenset[str]) -> bool:
    sensors = sensors_read(template)
    if sensors is not None:
        return sensors == "all" or not blanks.isdisjoint(sensors)
    spy = _Spy(x | dict.fromkeys(blanks, 0.0))  # Only its own code knows what it reads.
    try:
        maker(template)(0).update(spy)
    except Exception:
        return True
    return not spy.read or not blanks.isdisjoint(spy.read)


class _Spy(dict[str, Any]):
    """Notes the keys that are asked for. A detector that asks for none is taken to read all."""

    def __init__(self, readings: Mapping[str, Any]) -> None:
        super().__init__(readings)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


def replayed(
    parts: _Parts, templates: Mapping[str, Template] | None, restore: _Restore, journal: Journal
) -> _Parts:
    """Returns the checkpoint's parts as of the journal's end. No `templates` means its own."""
    numbers = range(len(storage.fingerprints(parts)))
    wrapped = {number: new for number in numbers if (new := _wrapped_parts(parts, number))}
    running = ChainMap(*wrapped.values(), dict(parts))

    def load() -> State:
        monitor = restore(running, None if wrapped else templates, {})
        return State(monitor, Notes.loads(parts["daemon"]))

    with _replay(load, journal).frozen() as frozen:
        after = dict(frozen)
    for number in wrapped:
        if stored := after.get(f"state/{number}"):
            objects, _, failures, error = pickles.loads(stored)
            unwrapped = [_unwrapped(detector) for detector in objects]
            after[f"state/{number}"] = cloudpickle.dumps((unwrapped, 0, failures, error))
    return after


def _replay(load: Callable[[], State], journal: Journal) -> State:
    too_old: _TooOldEdits = {}
    while True:
        state = _Format1State(load(), too_old)
        with suppress(_TooOld), watching_as_in(1, state.tracker):
            for deliveries in journal.after(state.notes.entry):
                state.apply_entry(deliveries)
            return state


class _Format1Detector:
    """Runs one stream's detector, whose every alarm is an instant.

    After an alarm, one that a factory made is replaced. Any other gets the next sample, and is
    replaced only if its flag is still up. The new one then takes that sample too.
    """

    is_level = False

    def __init__(self, template: Template, current: Any = None, has_alarmed: bool = False) -> None:
        self.template, self.current, self.drift_detected = template, current, has_alarmed

    def update(self, x: object) -> None:
        if self.drift_detected and is_factory(self.template):
            self.current = None
        if self.current is not None:
            self.current.update(x)
        if self.current is None or (self.drift_detected and self.current.drift_detected):
            self.current = maker(self.template)(0)
            self.current.update(x)
        self.drift_detected = bool(self.current.drift_detected)


def _wrapped_parts(parts: _Parts, number: int) -> dict[str, bytes]:
    """A detector's template and state as a `_Format1Detector`, or nothing if it needs none."""
    try:
        template = pickles.loads(parts[f"template/{number}"])
        if isinstance(template, base.DriftDetector | base.BinaryDriftDetector | External):
            return {}
        objects, made, failures, error = pickles.loads(parts[f"state/{number}"])
    except MemoryError:
        raise
    except Exception:  # The monitor will find that it cannot be read too, and will say so.
        return {}
    for row, stored in enumerate(objects):
        if type(stored) is not type(UNMADE):
            objects[row] = _Format1Detector(template, stored)
        elif (suspect := getattr(stored, "suspect", None)) is not None:
            objects[row] = _Format1Detector(template, suspect, has_alarmed=True)
    return {
        f"template/{number}": cloudpickle.dumps(partial(_Format1Detector, template)),
        f"state/{number}": cloudpickle.dumps((objects, made, failures, error)),
    }


def _unwrapped(detector: object) -> object:
    """A detector that has just alarmed was stored as the `suspect` of a stand-in."""
    if not isinstance(detector, _Format1Detector):
        return detector
    if detector.current is None or (detector.drift_detected and is_factory(detector.template)):
        return UNMADE
    if not detector.drift_detected:
        return detector.current
    stand_in: Any = copy.copy(UNMADE)
    stand_in.suspect = detector.current
    return stand_in


class _Format1State(State):
    def __init__(self, loaded: State, too_old: _TooOldEdits) -> None:
        super().__init__(loaded.monitor, loaded.notes)
        self._too_old, self._deliveries = too_old, 0

    def _apply(self, delivery: Delivery) -> Outcome:
        self._deliveries += 1
        return super()._apply(delivery)

    def _take(
        self, delivery: Delivery, batch: Batch, edits_before: int
    ) -> tuple[Sequence[str], dict[int, DropReason]]:
        for number in range(len(batch.edits)):
            if cause := self._too_old.get((self._deliveries, edits_before + number)):
                raise RowError(cause, edit=number)
        batch = _as_it_was_read(batch, delivery.arrived, self.notes.future)
        self._check_room(batch)
        cuts = self._cuts(batch)
        if is_cut := len(cuts) > 2:
            self.tracker.check_batch(batch, believe=True)
        for (first_sample, first_edit), (sample_stop, edit_stop) in pairwise(cuts):
            part = batch.part(slice(first_sample, sample_stop), slice(first_edit, edit_stop))
            try:
                self._note(part, self.tracker.apply(part, believe=True), delivery.arrived)
            except RowError as error:
                if not is_cut:
                    raise
                number = edits_before + first_edit + (error.edit or 0)
                self._too_old[self._deliveries, number] = error.cause
                raise _TooOld from None
        return (), {}

    def _cuts(self, batch: Batch) -> list[tuple[int, int]]:
        """Cuts before each edit that reaches back into a history which the batch has changed.

        A cut is a number of samples and of edits. The batch's two ends are cuts too.
        """
        cuts, groups, after = [(0, 0)], dict[Name, str | None](), 0
        touched, has_ended = set[Name](), False  # since the last cut
        for number, edit in enumerate(batch.edits):
            touched.update(map(batch.stream, range(after, edit.after)))
            after, stream = edit.after, str(edit.stream)
            reaches_back = edit.at is not None
            if edit.verb in ("group", "end"):
                before = groups.get(stream, self.tracker.group(stream))
                groups[stream] = edit.name
                reaches_back = edit.name not in (None, before)
            if reaches_back and (has_ended or stream in touched):
                cuts.append((after, number))
                touched, has_ended = set(), False
            touched.add(stream)
            has_ended |= edit.verb == "end"
        return [*cuts, (len(batch.values), len(batch.edits))]

    def _check_room(self, batch: Batch) -> None:
        room = max(self.notes.max_streams - self.tracker.stream_count, 0)
        if len(batch.values) + len(batch.edits) > room:
            names = [edit.stream for edit in batch.edits if self._opens(edit)]
            names += map(batch.stream, range(len(batch.values)))
            if len({name for name in names if name not in self.monitor}) > room:
                error = LimitError("too many streams")
                raise RowError(error, sample=0) if len(batch.values) else RowError(error, edit=0)

    def _opens(self, edit: Edit) -> bool:
        """Whether that release took this edit to need room for its stream."""
        if edit.verb not in ("change", "recovery") or edit.at is None:
            return edit.verb not in ("end", "withdraw", "alarm")
        try:
            self.monitor.timeline(str(edit.stream))
        except ValueError:
            return True
        return self.monitor.settings.timed and self.tracker.stream_count > self.notes.max_streams


def _as_it_was_read(batch: Batch, arrived: float, future: float) -> Batch:
    # A label was always for the latest stream of its name.
    edits = [edit._replace(which="latest") for edit in read_places(batch, arrived + future)]
    values, times = batch.values, batch.times
    if times is not None:
        times = np.nan_to_num(np.asarray(times), nan=arrived)
        if np.any(ahead := times > arrived + future):
            raise RowError(in_the_future(times[ahead][0]), sample=int(ahead.argmax()))
        for number, edit in enumerate(edits):
            if edit.own:  # A sample's label was kept even if the sample was dropped.
                edits[number] = edit._replace(at=times.item(edit.after - 1), own=False)
    if isinstance(values, list):  # Any None in a record made the whole sample a missing one.
        values = [
            None if isinstance(value, dict) and None in value.values() else value
            for value in values
        ]
    return replace(batch, values=values, times=times, edits=edits)
