"""Parts a recording into data to choose on, and data that are held out to check the choice.

No split parts a piece of evidence: a shared incident, or faults that begin together. A detector
that was chosen on one side of it would have seen the answer to the other.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kmstream.compiled import Bools, Ints
from kmstream.evaluation.choice import Templates
from kmstream.evaluation.fitting import sample_indices
from kmstream.evaluation.recording import Recording
from kmstream.evaluation.trial import Trial
from kmstream.formatting import count, listed, moment
from kmstream.inputs.samples import NORMAL, Chunk, Spool
from kmstream.monitor import Monitor, Snapshot, tracker_of
from kmstream.runs.clock import time_ticks
from kmstream.survival.together import pieces, reach

_LEAST_HELD, _MOST_HELD = 0.1, 0.5  # shares of all samples, and of all pieces of evidence
_ENOUGH_TO_SHARE = 3  # With fewer pieces, the choice needs them all.


class HeldOut(NamedTuple):
    """Data that have no part in the choice.

    With `since`, an index or epoch microseconds, they are the time from there on. The recording
    then has the whole streams, so that detectors carry on from what they learned before.
    """

    recording: Recording
    words: str = "the held-out data"
    since: int | None = None

    def snapshot(self, templates: Templates) -> Snapshot:
        """The scores on these data alone, with their history."""
        trial = Trial(self.recording, templates, {}, remember=True)
        if self.since is None:
            return trial.snapshot
        _count_again_from(trial.monitor(), self.since)
        later = trial.monitor().snapshot()
        onsets = {group: at[at >= self.since / 1e6] for group, at in later.onsets.items()}
        return replace(later, onsets=onsets).traced(lambda name: trial.snapshot[name].trace())


class _Faults(NamedTuple):
    """The changes of a recording. Places are indices or epoch microseconds."""

    streams: Ints
    starts: Ints
    ends: Ints
    pieces: Ints  # numbered from 0 with no gaps


def split(recording: Recording) -> tuple[Recording, HeldOut | None]:
    """Holds out a third of the streams or, if that cannot be done fairly, later time."""
    faults = _faults(recording)
    is_held = _every_third_stream(recording, faults)
    shares = [recording.lengths[is_held].sum() / recording.lengths.sum()]
    _, firsts = np.unique(faults.pieces, return_index=True)
    if len(firsts) >= _ENOUGH_TO_SHARE:
        shares.append(is_held[faults.streams[firsts]].mean())
    elif is_held[faults.streams].any():
        return later_time(recording)
    if not all(_LEAST_HELD <= share <= _MOST_HELD for share in shares):
        return later_time(recording)
    held = _part(recording, lambda streams, at: is_held[streams])
    words = f"{count(len(held.streams), 'stream')} ({listed(sorted(held.streams))})"
    return _part(recording, lambda streams, at: ~is_held[streams]), HeldOut(held, words)


def later_time(recording: Recording) -> tuple[Recording, HeldOut | None]:
    """Holds out about the last third, from between two faults; or nothing, if little is left."""
    cut = start_of_last_third(recording)
    return (recording, None) if cut is None else split_at(recording, cut)


def split_at(recording: Recording, cut: int) -> tuple[Recording, HeldOut]:
    """Holds out the time from this index, or these epoch microseconds, on."""
    if recording.settings.timed:
        start = moment(cut / 1e6, "seconds")
    else:
        start = f"sample {moment(cut, 'samples')}"
    held = HeldOut(recording, f"the data from {start} on", since=cut)
    return _part(recording, lambda streams, at: at < cut), held


def piece_count(recording: Recording) -> int:
    """The pieces of evidence that the recording's changes come to."""
    return len(np.unique(_faults(recording).pieces))


def _faults(recording: Recording) -> _Faults:
    firsts, lasts = np.outer([1, -1], np.full(len(recording.streams), np.iinfo(np.int64).max))
    for chunk, at in _with_places(recording):
        np.minimum.at(firsts, chunk.streams, at)
        np.maximum.at(lasts, chunk.streams, at)
    labels, settings = recording.labels, recording.settings
    is_last = np.diff(labels.streams, append=-1) != 0
    ends = np.where(is_last, lasts[labels.streams] + 1, np.roll(labels.at, -1))
    changes, ends = labels.part(labels.states != NORMAL), ends[labels.states != NORMAL]
    if settings.timed:  # The changes of a shared incident have one start, and so are one piece.
        spans = (lasts - firsts)[recording.lengths > 0] / 1e6
        step = spans.sum() / max(recording.lengths.sum() - len(spans), 1)
        numbers = pieces(changes.at / 1e6, reach(min(step, settings.max_gap or math.inf)))
    else:
        own = -1 - np.arange(len(ends))
        _, numbers = np.unique(np.where(changes.shared, changes.shared, own), return_inverse=True)
    return _Faults(changes.streams, changes.at, ends, numbers)


def _every_third_stream(recording: Recording, faults: _Faults) -> Bools:
    """Takes a fair share of each group, and of the streams with and without changes.

    Streams that have a piece of evidence in common are a party, and go where its first goes.
    """
    streams = len(recording.streams)
    nodes = streams + len(faults.pieces)
    links = np.ones(len(faults.pieces)), (faults.streams, streams + faults.pieces)
    parties = connected_components(coo_array(links, (nodes, nodes)), directed=False)[1][:streams]

    unchanged = np.bincount(faults.streams, minlength=streams) == 0
    # The rarer sort comes first, so that the choice keeps the only change, or the only calm stream.
    usual = unchanged == (unchanged.mean() >= 0.5)
    groups = np.array([*recording.groups, ""])[recording.group_of] if recording.groups else usual
    in_order = parties[np.lexsort((np.array(recording.streams), groups, usual))]
    _, firsts = np.unique(in_order, return_index=True)
    return np.isin(parties, in_order[np.sort(firsts)][2::3])


def start_of_last_third(recording: Recording) -> int | None:
    """An index or epoch microseconds. None if too little would come before it, or after it."""
    settings, faults = recording.settings, _faults(recording)
    scale = 1e6 if settings.timed else 1
    stride = max(recording.lengths.sum() // 100_000, 1)
    places = np.concatenate([at[::stride] for _, at in _with_places(recording)])
    skip = max(settings.skip, recording.unscored) * scale
    places = places[places >= min(places.min() + skip, places.max())]
    earliest = int(np.quantile(places, 2 / 3, method="lower"))

    # Each fault is taken to begin with the first of its piece, and with its lead.
    numbers, firsts = np.unique(faults.pieces[faults.starts.argsort()], return_index=True)
    onsets = np.sort(faults.starts)[firsts]
    starts = onsets[faults.pieces] - round(settings.lead * scale)
    if len(numbers):  # Two thirds of the pieces take part in the choice.
        earliest = max(earliest, np.sort(onsets)[math.ceil(len(onsets) * 2 / 3) - 1] + 1)
    cuts = [_first_break(earliest, starts, faults.ends)]
    # In a large fleet some stream is always at fault. It must then do that no piece is parted.
    if (crowded := _first_break(earliest, starts, faults.starts + 1)) <= onsets.max(initial=0):
        cuts.append(crowded)
    for cut in cuts:
        if np.mean(places >= cut) >= _LEAST_HELD and cut > places.min():
            return cut
    return None


def _first_break(place: int, starts: Ints, stops: Ints) -> int:
    """The first place from here on that is inside none of these stretches.

    >>> _first_break(5, np.array([7, 2, 12]), np.array([12, 8, 20]))
    12
    """
    order = starts.argsort()
    reached = np.maximum.accumulate(np.append(place, stops[order]))
    return int(reached[np.argmax(np.append(starts[order], reached[-1]) >= reached)])


def _count_again_from(monitor: Monitor, since: int) -> None:
    """Scores the detectors as if they had joined there, with all that they had learned."""
    ledger = tracker_of(monitor).streams.flush()
    rows, streams = ledger.log.started(), ledger.log.streams
    tick = time_ticks(np.array([since], "datetime64[us]"))[0] if ledger.rules.timed else since
    ledger.uncount(rows, np.zeros_like(rows))
    streams["joined"][rows] = streams["floor"][rows] = ledger.log.ages(
        rows, np.full_like(rows, tick)
    )
    ledger.rules = ledger.rules._replace(shared=True)


def _part(recording: Recording, keeps: Callable[[Ints, Ints], Bools]) -> Recording:
    """`keeps` takes samples' streams and places, and must keep a start of each stream or nothing.

    The streams that are left are numbered anew.
    """
    lengths = np.zeros_like(recording.lengths)
    for chunk, at in _with_places(recording):
        lengths += np.bincount(chunk.streams[keeps(chunk.streams, at)], minlength=len(lengths))
    kept, numbers = np.flatnonzero(lengths), np.cumsum(lengths > 0) - 1
    last_chunk = np.zeros(len(kept), np.int64)

    def chunks() -> Iterator[Chunk]:
        for number, (whole, at) in enumerate(_with_places(recording)):
            chunk = whole.part(keeps(whole.streams, at))
            last_chunk[numbers[chunk.streams]] = number
            yield chunk._replace(streams=numbers[chunk.streams])

    labels = recording.labels
    # A recovery right after the last sample that is kept still ends its change.
    is_kept = keeps(labels.streams, labels.at - (labels.states == NORMAL))
    labels = labels.part(is_kept & (lengths[labels.streams] > 0))
    return replace(
        recording,
        streams=[recording.streams[stream] for stream in kept],
        labels=labels._replace(streams=numbers[labels.streams]),
        lengths=lengths[kept],
        chunks=Spool(recording.scratch.new_folder() / "samples").write(chunks()),
        last_chunk=last_chunk,
        group_of=recording.group_of[kept] if recording.groups else recording.group_of,
    )


def _with_places(recording: Recording) -> Iterator[tuple[Chunk, Ints]]:
    """Each chunk, with its samples' indices or epoch microseconds."""
    seen = np.zeros_like(recording.lengths)
    for chunk in recording.chunks:
        if recording.settings.timed:
            yield chunk, chunk.times
        else:
            yield chunk, sample_indices(chunk.streams, seen)
