"""Replays a journal of format 1 to what the release that wrote it had in memory.

Its senders have had their answers, so all that it took must be taken, and all that it refused must
be refused. That release judged each edit by the history that was left after the rows before it. So
an edit can turn out too old halfway through a message, and then the replay starts again without
that message.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from kmstream.daemon.intake.delivery import Delivery, DropReason, Outcome
from kmstream.daemon.intake.ordering import in_the_future, read_places
from kmstream.daemon.store.journal import Journal
from kmstream.daemon.store.state import State
from kmstream.monitor import Batch, Edit, LimitError, Name, RowError

# Why an edit was too old, by the number of its delivery in the replay and its own in the delivery.
_TooOldEdits = dict[tuple[int, int], Exception]


class _TooOld(Exception):
    pass


def replay_format1(loaded: State, load_again: Callable[[], State], journal: Journal) -> State:
    too_old: _TooOldEdits = {}
    while True:
        state = _Format1State(loaded, too_old)
        try:
            for deliveries in journal.after(state.notes.entry):
                state.apply_entry(deliveries)
            return state
        except _TooOld:
            loaded = load_again()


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
            after, stream = edit.after, edit.stream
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
            self.monitor.timeline(edit.stream)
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
