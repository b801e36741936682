"""Edits: all that people and programs say about a stream, apart from its samples.

Every edit goes the same way, whether it comes from a method of `Monitor` or in a batch. The
`Editor` *prepares* it, which checks it in full and changes nothing. That gives a *commit*, a
function that makes the change and cannot be refused. To only check an edit is to drop its commit.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, repeat
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from kmstream.capacity import MAX_EARLY_LABELS
from kmstream.compiled import Ints
from kmstream.detectors import External
from kmstream.formatting import listed
from kmstream.monitor.rows import Name, checked_name
from kmstream.monitor.samples import AnyColumn, read_names
from kmstream.monitor.shared import SharedDraft, is_shared
from kmstream.monitor.streams import Streams, Which
from kmstream.runs import edits, outside
from kmstream.runs.clock import NEVER, Place
from kmstream.runs.history import position_of
from kmstream.runs.incidents import IncidentDraft, LoggedIncident
from kmstream.runs.outcomes import PLAIN_CHANGE
from kmstream.runs.shared import Scope

Verb = Literal[
    "change",
    "recovery",
    "withdraw",
    "incident",
    "withdraw_incident",
    "reviewed",
    "unreviewed",
    "group",
    "open",
    "idle",  # like an end, except that the stream goes on with its next sample
    "end",
    "alarm",
    "raise",
    "clear",
    "watched",
]
ALARMS = ("alarm", "raise", "clear")  # of External detectors: a pulse, and an alarm that stands
ENDINGS = ("idle", "end")  # these are never refused
WITH_KIND = ("change", "incident")

OutsideAlarm = Place | tuple[Place | None, Place | None]
Commit = Callable[[], list[str] | None]  # returns the ids of the incidents that it marks, if any
_Drafts = dict[tuple[Name, int | None], IncidentDraft]  # by name and row; a new stream has no row

_MANY_LABELS = 16  # from here on, one revision of each stream costs less than one for each label


class Edit(NamedTuple):
    """Anything but a sample."""

    verb: Verb
    stream: Any  # a name; or for a shared incident or its withdrawal, a tuple of names and patterns
    at: Place | None = None
    name: str | None = None  # of the change's kind, the group or the External detector
    until: Place | None = None  # where the incident ends, or the verdict or span watched stops
    after: int = 0  # how many of the batch's samples come before it
    own: bool = False  # it is placed at the last of those samples, which is of its stream
    id: str | None = None  # the incident's
    which: Which = None


def likeness(edit: Edit) -> tuple[object, ...]:
    """Neighbours with the same likeness may be prepared together."""
    if edit.verb in ALARMS:
        return "alarms", edit.stream, edit.name
    if edit.verb in ("change", "recovery") and edit.at is not None:
        return "placed labels", edit.which
    return edit.verb, edit.which


class Editor:
    """The caller holds the streams' lock from the preparing of an edit to its commit.

    An editor that is told to `believe` takes a label however unlikely its place is. One that
    rehearses on a copy of some streams is told how to find the scope of a shared incident's id.
    """

    def __init__(
        self,
        streams: Streams,
        believe: bool = False,
        scope_of: Callable[[str], Scope | None] | None = None,
    ) -> None:
        self._streams, self._ledger, self._believe = streams, streams.ledger, believe
        self._scope_of = scope_of or streams.ledger.shared_incidents.scope_of

    def prepare(self, edit: Edit) -> Commit:
        if edit.verb == "incident":
            return self.prepare_incidents([edit])
        if is_shared(edit.stream):
            shared = SharedDraft(self._streams, self._believe)
            self.draft_shared(shared, edit)
            return shared.commit
        stream = checked_name(edit.stream)
        match edit.verb:
            case "change":
                return self._label(stream, edit.at, True, edit.name, edit.which)
            case "recovery":
                return self._label(stream, edit.at, False, None, edit.which)
            case "withdraw":
                return self._withdrawal(stream, edit.at, edit.which)
            case "withdraw_incident":
                return self._incident_withdrawal(stream, edit.id, edit.which)
            case "reviewed" | "unreviewed":
                return self._verdict(edit)
            case "group":
                return self._group(stream, edit.name)
            case "open" | "idle" | "end":
                return partial(self._open_or_end, edit.verb, [stream])
            case "alarm" | "raise" | "clear":
                return self._alarms([edit])
            case "watched":
                return self.prepare_record(stream, {}, (edit.at, edit.until))
        raise ValueError(f"an edit is one of {', '.join(get_args(Verb))}, not {edit.verb!r}")

    def prepare_together(self, alike: Sequence[Edit]) -> Commit | None:
        """Prepares edits of one `likeness` at once. None means that they must go one by one.

        That is so if it would be no quicker, or if they are refused: then one of them is at fault,
        or they are alarms of several streams of one name.
        """
        verb, count = alike[0].verb, len(alike)
        if verb in ("open", *ENDINGS):
            return partial(self._open_or_end, verb, [edit.stream for edit in alike])
        try:
            if verb == "incident" and count > 1:
                return self.prepare_incidents(alike)
            if verb in ALARMS and count > 1:
                return self._alarms(alike)
            if likeness(alike[0])[0] == "placed labels" and self._suit_bulk(count):
                verbs, streams, places, kinds, *_ = zip(*alike, strict=True)
                at, changes = np.array(places, object), np.array(verbs) == "change"
                return self.prepare_labels(streams, at, changes, kinds, alike[0].which)
        except (ValueError, TypeError):
            pass
        return None

    # Changes and recoveries

    def _label(
        self, stream: Name, at: Place | None, change: bool, kind: str | None, which: Which
    ) -> Commit:
        streams = self._streams
        position = None if at is None else streams.tick(at)
        ledger = streams.flush()
        edits.check_kinds(ledger, [kind])
        row = streams.row_at(stream, position, which)
        if position is not None:
            edits.check_label(ledger, row, position, self._believe)

        def commit() -> None:
            opened = streams.open(stream) if row is None else row
            edits.mark(ledger, opened, position, change, edits.kind_number(ledger, kind))

        return commit

    def prepare_labels(
        self,
        names: Name | AnyColumn,
        at: AnyColumn,
        changes: bool | AnyColumn,
        kinds: str | AnyColumn | None,
        which: Which,
    ) -> Commit:
        """Takes labels in columns, as `Monitor.mark_many` does."""
        streams = self._streams
        positions = streams.ticks(at)
        if np.asarray(changes).size and np.asarray(changes).dtype.kind not in "biu":
            raise TypeError("changes must be true for a change and false for a recovery")
        for column in changes, kinds:
            if np.asarray(column, object).shape not in ((), positions.shape):
                raise ValueError("changes and kinds must be one value, or one for each label")
        is_change = np.broadcast_to(np.asarray(changes, bool), positions.shape)
        label_kinds = []
        if kinds is not None:
            label_kinds = np.where(is_change, np.asarray(kinds, object), np.array(None)).tolist()
        label_names, codes = read_names(names, len(positions))
        if codes is not None:
            label_names = [label_names[code] for code in codes.tolist()]

        ledger = streams.flush()
        known_rows = map(streams.row_at, label_names, positions.tolist(), repeat(which))
        rows = np.array([-1 if row is None else row for row in known_rows], np.int64)
        edits.check_kinds(ledger, set(label_kinds))
        edits.check_labels(ledger, rows, positions, self._believe)

        def commit() -> None:
            is_new = rows < 0
            rows[is_new] = streams.open_many(list(compress(label_names, is_new.tolist())))
            numbers = [edits.kind_number(ledger, kind) for kind in label_kinds] or PLAIN_CHANGE
            edits.mark_many(
                ledger, rows, positions, is_change, np.broadcast_to(numbers, rows.shape)
            )

        return commit

    def _suit_bulk(self, labels: int) -> bool:
        """Labels in columns are not held to the limit on early ones, so they must be below it."""
        if labels < _MANY_LABELS:
            return False
        return labels + int(self._ledger.log.labels.lengths.max(initial=0)) < MAX_EARLY_LABELS

    def _withdrawal(self, stream: Name, at: Place | None, which: Which) -> Commit:
        position = self._streams.tick(at)
        row = self._streams.row_at(stream, position, which)
        if row is None:
            return _nothing
        edits.check_withdrawal(self._streams.flush(), row, position)
        return partial(edits.withdraw, self._ledger, row, position)

    # Incidents

    def prepare_incidents(self, incidents: Sequence[Edit]) -> Commit:
        """Each incident finds its stream as those before it have left it."""
        ledger, drafts = self._streams.flush(), _Drafts()
        edits.check_kinds(ledger, {incident.name for incident in incidents})
        kinds = list(ledger.kinds)
        ids, shared = list[str](), None
        for incident in incidents:
            if is_shared(incident.stream):
                shared = shared or SharedDraft(self._streams, self._believe)
                ids += self.draft_shared(shared, incident)
            else:
                ids.append(self._draft_incident(drafts, incident, kinds))
        revise = self._revision(drafts)

        def commit() -> list[str]:
            ledger.kinds = kinds
            if shared:
                with ledger.holding_history(()):  # The shared ones were checked on what it holds.
                    revise()
                    shared.commit()
            else:
                revise()
            return ids

        return commit

    def draft_shared(self, draft: SharedDraft, edit: Edit) -> list[str]:
        """Takes an edit of several streams. Returns the id of any incident that it marks."""
        if edit.verb not in ("incident", "withdraw_incident") or edit.own:
            raise TypeError(f"only an incident can name several streams, as in {edit.stream!r:.80}")
        if edit.which:
            raise ValueError("a shared incident is on every stream of its names, so give no which")
        if edit.verb == "withdraw_incident":
            draft.withdraw(edit.id)
            return []
        return [draft.put(edit.stream, *self._bounds(edit), edit.name, edit.id)]

    def _bounds(self, edit: Edit) -> tuple[int, int]:
        """Checks an incident, and gives its start and its end."""
        streams, id_ = self._streams, edit.id
        if id_ is not None and not (isinstance(id_, str) and id_):
            raise TypeError(f"an incident's id is some text, not {id_!r}")
        if edit.at is None:
            raise ValueError("an incident needs a start")
        start = streams.tick(edit.at)
        end = NEVER if edit.until is None else streams.tick(edit.until)
        if end <= start:
            raise ValueError("an incident's end, its first normal sample, must follow its start")
        return start, end

    def _draft_incident(self, drafts: _Drafts, edit: Edit, kinds: list[str]) -> str:
        streams, stream, id_ = self._streams, checked_name(edit.stream), edit.id
        start, end = self._bounds(edit)
        holder = None if id_ is None else self._draft_with(drafts, stream, id_, edit.which)
        if holder is None and not self._believe:
            self._check_not_shared(stream, id_)
        # A correction goes to the stream that has its id, so it need not say which.
        which = "latest" if holder and not edit.which else edit.which
        row = streams.row_at(stream, start, which)
        if not self._believe:
            for position in {start, end} - {NEVER}:
                edits.check_plausible(self._ledger, row, position)
        draft = self._draft(drafts, stream, row)
        if id_ and holder and holder is not draft:  # it moves to another stream of the name
            holder.remove(id_)
        return draft.put(LoggedIncident(start, end, edits.number_among(kinds, edit.name)), id_)

    def _incident_withdrawal(self, stream: Name, id_: str | None, which: Which) -> Commit:
        self._streams.flush()
        drafts = _Drafts()
        holder = self._draft_with(drafts, stream, id_, which)
        if holder is None or id_ is None:
            self._check_not_shared(stream, id_)
            ids = [repr(known) for draft in drafts.values() for known in reversed(draft.by_id)]
            hint = f"; it has {listed(ids)}" if ids else ""
            raise ValueError(f"the stream {stream!r} has no incident {id_!r}{hint}")
        holder.remove(id_)
        return self._revision(drafts)

    def _check_not_shared(self, stream: Name, id_: str | None) -> None:
        if id_ and (scope := self._scope_of(id_)) and stream in scope:
            names = listed([repr(name) for name in scope.given])
            raise ValueError(
                f"the incident {id_!r} is shared by {names}; "
                "to correct or withdraw it, give a list of streams"
            )

    def _draft(self, drafts: _Drafts, stream: Name, row: int | None) -> IncidentDraft:
        if (stream, row) not in drafts:
            incidents = self._ledger.incidents_of(row)
            drafts[stream, row] = IncidentDraft(incidents, self._streams.written)
        return drafts[stream, row]

    def _draft_with(
        self, drafts: _Drafts, stream: Name, id_: str | None, which: Which
    ) -> IncidentDraft | None:
        """Finds the draft that has this id, among the streams of one name."""
        for row in [*self._streams.rows_named(stream, which), None]:
            draft = self._draft(drafts, stream, row)
            if id_ in draft.by_id:
                return draft
        return None

    def _revision(self, drafts: _Drafts) -> Commit:
        streams = self._streams
        revisions = {home: draft.finished() for home, draft in drafts.items() if draft.is_changed}
        for (_, row), revision in revisions.items():
            if row is not None and revision.since is not None:
                edits.check_reach(self._ledger, row, position_of(revision.since))

        def commit() -> None:
            streams.open_many([name for name, row in revisions if row is None])
            rows = [streams.open(name) if row is None else row for name, row in revisions]
            self._ledger.revise(dict(zip(rows, revisions.values(), strict=True)))

        return commit

    # Alarms that were raised elsewhere

    def prepare_record(
        self,
        stream: Name,
        alarms: Mapping[str, Iterable[OutsideAlarm]],
        watched: tuple[Place | None, Place | None] | None,
    ) -> Commit:
        """Takes the alarms of several detectors, and a span, as `Monitor.record` does."""
        streams = self._streams
        for name in streams.detector_names if watched else alarms:
            streams.detector_number(name)
            if not isinstance(streams.templates[name], External):
                why = "a span with no samples cannot be watched" if watched else "none is recorded"
                raise ValueError(f"{name!r} raises its own alarms and is not External, so {why}")
        tables = {
            streams.detector_number(name): table
            for name, places in alarms.items()
            if len(table := self._alarm_table(places))
        }
        span, row = None, streams.rows.current(checked_name(stream))
        if watched:
            first, last = map(streams.tick, watched)
            span = first, last if streams.settings.timed else last - 1
            if span[1] < first:
                raise ValueError(f"the span watched must end after it starts, not {watched}")
        elif tables:
            first = min(int(table[table >= 0].min()) for table in tables.values())
            row = streams.row_at(stream, first, "latest")
        outside.check_record(streams.flush(), row, tables, span)

        def commit() -> None:
            opened = streams.open(stream) if row is None or span else row
            outside.record(self._ledger, opened, tables, span)

        return commit if tables or span else _nothing

    def _alarms(self, alarms: Sequence[Edit]) -> Commit:
        """The edits are all of one stream and one detector."""
        places: list[Any] = [
            {"alarm": edit.at, "raise": (edit.at, None), "clear": (None, edit.at)}[edit.verb]
            for edit in alarms
        ]
        return self.prepare_record(alarms[0].stream, {str(alarms[0].name): places}, None)

    def _alarm_table(self, alarms: Iterable[OutsideAlarm]) -> Ints:
        if not isinstance(alarms, np.ndarray) or alarms.dtype == object:
            return np.array([self._alarm_ticks(alarm) for alarm in alarms], np.int64)
        if alarms.shape[1:] not in ((), (2,)):
            raise ValueError(f"an array of alarms has one column or two, not shape {alarms.shape}")
        ticks = self._streams.ticks(alarms.ravel())
        if alarms.ndim == 2:
            return ticks.reshape(-1, 2)
        return np.column_stack([ticks, np.full(len(ticks), outside.PULSE)])

    def _alarm_ticks(self, alarm: OutsideAlarm) -> list[int]:
        if not isinstance(alarm, tuple | list):
            return [self._streams.tick(alarm), outside.PULSE]
        if len(alarm) != 2 or all(at is None for at in alarm):
            raise ValueError(f"an alarm that stands is a raise, a clear or both, not {alarm!r:.80}")
        return [outside.UNKNOWN if at is None else self._streams.tick(at) for at in alarm]

    # Verdicts, groups and ends

    def _verdict(self, edit: Edit) -> Commit:
        """An alarm outside every incident is false anyway, so a verdict changes no score."""
        streams = self._streams
        first, last = streams.tick(edit.at), streams.tick(edit.until)
        if last < first:
            raise ValueError("a verdict's stop cannot come before its start")
        row = streams.row_at(edit.stream, first, edit.which)
        ahead = 0 if row is None else streams.flush().log.streams["next"].item(row)
        if row is None or not ahead:
            raise ValueError(f"the stream {edit.stream!r} has no samples there")
        if last >= ahead:  # it would pass judgement on alarms that nobody has seen
            place = streams.written(ahead - 1)
            raise ValueError(f"a verdict cannot reach past the stream's last sample, at {place}")
        if edit.verb == "reviewed":
            return partial(streams.rows.add_verdict, row, first, last)
        return partial(streams.rows.withdraw_verdicts, row, first, last)

    def _group(self, stream: Name, group: Any) -> Commit:
        streams = self._streams
        if isinstance(group, str) and group == streams.group(stream):
            return _nothing
        edits.check_group(streams.flush(), streams.rows.current(stream), group)
        return lambda: edits.assign(self._ledger, streams.open(stream), group)

    def _open_or_end(self, verb: Verb, names: list[Name]) -> None:
        if verb == "open":
            self._streams.open_many(names)
        elif verb == "idle":
            self._streams.idle(names)
        else:
            self._streams.end(names)


def _nothing() -> None:
    """The commit of an edit that changes nothing."""
