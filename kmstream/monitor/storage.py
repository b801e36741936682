"""A monitor as named parts of bytes, and back.

    monitor         JSON: the format, settings, detectors' names and parameters, streams' names
    array/NAME      a NumPy .npy file of integers: counts, alarms, labels (see `runs.storage`)
    sensors[/NAME]  JSON and .npy files: when each sensor was read (see `sensors`)
    template/N      a pickle of detector N's template
    state/N         detector N's state on every open or idle stream

Only the last two depend on any class, and history survives without them.
"""

import dataclasses
import io
import json
import logging
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, cast

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from kmstream import formatting, pickles
from kmstream.capacity import MAX_DETECTORS
from kmstream.detectors import External, identity
from kmstream.detectors.banks import Banks, runs_python
from kmstream.detectors.setups import Setup, setup_of
from kmstream.detectors.timing import Clock
from kmstream.monitor import migration
from kmstream.monitor.rows import StreamRows
from kmstream.monitor.sensors import Sensors
from kmstream.runs import attendance, queries, storage
from kmstream.runs.ledger import Ledger
from kmstream.runs.settings import Settings

FORMAT = 3
MAX_RETIRED = 256  # the last detectors to have been removed or changed keep their history

log = logging.getLogger("kmstream")


class _Lost:
    """Stands in for a template that could not be read. It fails, so nothing counts as watched."""

    drift_detected = False

    def update(self, x: object) -> None:
        raise RuntimeError("this detector could not be restored; pass it in `detectors`")


class Contents(NamedTuple):
    """All that a monitor holds."""

    templates: Mapping[str, object]
    setups: Mapping[str, Setup]
    retired: list[tuple[str, str]]  # names and fingerprints; in the ledger they follow the others
    ledger: Ledger
    rows: StreamRows
    banks: Banks
    sensors: Sensors


def empty(templates: Mapping[str, object], settings: Settings) -> Contents:
    ledger = Ledger(settings, len(checked_detectors(templates)))
    setups = {name: setup_of(template) for name, template in templates.items()}
    return _with_detectors(templates, setups, [], ledger, StreamRows(settings.history))


def checked_detectors(detectors: Mapping[str, object]) -> Mapping[str, object]:
    if not isinstance(detectors, Mapping) or not all(isinstance(name, str) for name in detectors):
        raise TypeError('give a list of detectors, or name them: Monitor({"a": drift.ADWIN()})')
    if not 1 <= len(detectors) <= MAX_DETECTORS:
        raise ValueError(f"a monitor takes 1 to {MAX_DETECTORS} detectors, not {len(detectors)}")
    return detectors


def _with_detectors(
    templates: Mapping[str, object],
    setups: Mapping[str, Setup],
    retired: list[tuple[str, str]],
    ledger: Ledger,
    rows: StreamRows,
) -> Contents:
    clock = Clock(ledger.settings.timed, ledger.settings.max_gap)
    banks = Banks(list(templates.values()), ledger.rules.first_only, clock)
    sensors = Sensors(templates.values(), ledger.settings)
    return Contents(dict(templates), setups, retired, ledger, rows, banks, sensors)


def dump(contents: Contents) -> Iterator[tuple[str, bytes]]:
    """Makes one part at a time, so the monitor must not change meanwhile."""
    facts, arrays = storage.dump(contents.ledger)
    described = {
        "format": FORMAT,
        "settings": dataclasses.asdict(contents.ledger.settings),
        "detectors": [(name, setup.fingerprint) for name, setup in contents.setups.items()],
        "retired": contents.retired,
        "streams": contents.rows.dump(),
        "ledger": facts,
    }
    yield "monitor", json.dumps(described).encode()
    while arrays:  # the packed arrays are last, and taking them first frees memory for the rest
        yield _array_part(*arrays.popitem())
    yield from contents.sensors.dump()
    states = contents.banks.dump()
    for number, (name, template) in enumerate(contents.templates.items()):
        state = next(states)
        if isinstance(template, _Lost):
            continue
        try:
            yield f"template/{number}", cloudpickle.dumps(template)
        except MemoryError:
            raise
        except Exception as error:
            log.warning("detector %r cannot be pickled, so give it when loading: %r", name, error)
        if state is not None:
            yield f"state/{number}", state
        del state  # so that memory does not hold it while the next is made


def _array_part(name: str, array: NDArray[np.generic]) -> tuple[str, bytes]:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return f"array/{name}", file.getvalue()


def without_code(parts: Mapping[str, bytes], but: Collection[str]) -> Mapping[str, bytes]:
    """Gives the checkpoint as if the detectors that run anyone's Python could not be read.

    They keep their history, and watch nothing more. Those named in `but` are spared.
    """
    lost = {
        f"template/{number}": b""
        for number, (name, _) in enumerate(json.loads(parts["monitor"])["detectors"])
        if name not in but and runs_python(_template(parts, number))
    }
    return ChainMap(lost, cast(dict[str, bytes], parts))


def load(
    parts: Mapping[str, bytes],
    templates: Mapping[str, object] | None,
    rules: Mapping[str, Any],
    backfills: bool = False,
) -> Contents:
    """Without `templates` it takes the stored ones. `rules` are settings to change.

    A detector that is new, is back or has lost its state joins now. Or, if the caller `backfills`
    it, it stays paused.
    """
    described = _described(parts)
    settings = Settings(**described["settings"] | dict(rules))
    attendance.check_change(Settings(**described["settings"]), settings)
    active = dict(described["detectors"])
    stored = [*active.items(), *map(tuple, described["retired"])]
    if templates is None:
        templates = {name: _template(parts, number) for number, name in enumerate(active)}
        setups = {
            name: dataclasses.replace(setup_of(templates[name]), fingerprint=fingerprint)
            for name, fingerprint in active.items()
        }
    else:
        checked_detectors(templates)
        setups = {name: setup_of(template) for name, template in templates.items()}
    wanted = {name: setup.fingerprint for name, setup in setups.items()}
    sources = _sources(stored, len(active), wanted)
    unused = [number for number in range(len(stored)) if number not in sources]
    del unused[min(MAX_RETIRED, MAX_DETECTORS - len(sources)) :]
    ledger, rows = _history(parts, described, sources + unused, settings.history)
    retired = [stored[number] for number in unused]
    contents = _with_detectors(templates, setups, retired, ledger, rows)
    contents.sensors.load(parts)
    restored = _load_states(contents, parts, described, sources)
    _pause_and_join(contents, restored, backfills)
    if settings.differences(ledger.settings):
        _recount(contents, settings)
    return contents


def load_history(parts: Mapping[str, bytes]) -> tuple[Ledger, StreamRows]:
    """Gives the streams and their labels, but no detector. It opens no pickle, so runs no code."""
    described = _described(parts)
    return _history(parts, described, [0], described["settings"]["history"])


def fingerprints(parts: Mapping[str, bytes]) -> dict[str, str]:
    """Gives the fingerprint of each detector that was not retired."""
    return dict(_described(parts)["detectors"])


def _described(parts: Mapping[str, bytes]) -> dict[str, Any]:
    described: dict[str, Any] = json.loads(parts.get("monitor", "{}"))
    if (number := described.get("format")) not in range(1, FORMAT + 1):
        raise ValueError(f"the checkpoint has format {number}; this release reads up to {FORMAT}")
    return migration.completed(described)


def _history(
    parts: Mapping[str, bytes], described: Mapping[str, Any], sources: list[int], history: int
) -> tuple[Ledger, StreamRows]:
    arrays = {
        name.removeprefix("array/"): np.load(io.BytesIO(parts[name]), allow_pickle=False)
        for name in parts
        if name.startswith("array/")
    }
    settings = Settings(**described["settings"] | {"history": history})
    rows = StreamRows(history)
    rows.load(described["streams"])
    ledger = storage.restore(settings, described["ledger"], arrays, sources)
    if ledger.shared_incidents:
        ledger.shared_incidents.names = rows.names()
    return ledger, rows


def _load_states(
    contents: Contents, parts: Mapping[str, bytes], described: Mapping[str, Any], sources: list[int]
) -> set[int]:
    """Returns the numbers of the detectors that go on from a stored state."""
    going, names = contents.rows.going(), contents.rows.names()
    contents.banks.open(going, [names[row] for row in going.tolist()])
    saved = migration.rows_with_states(described["format"], contents.ledger, contents.rows)
    restored = set()
    for number, (name, template) in enumerate(contents.templates.items()):
        if sources[number] not in range(len(described["detectors"])):  # it is new, or was retired
            continue
        state = None if isinstance(template, _Lost) else parts.get(f"state/{sources[number]}")
        if contents.banks.load(number, state, saved):
            restored.add(number)
        else:
            log.warning("detector %r starts afresh: its state could not be restored", name)
        del state  # so that memory does not hold it while the next is read
    return restored


def _pause_and_join(contents: Contents, restored: Collection[int], backfills: bool) -> None:
    """Pauses each detector that cannot simply go on, and lets those join that need not wait."""
    ledger, going = contents.ledger, contents.rows.going()
    for detector in range(ledger.log.detectors):
        if detector not in restored or not attendance.is_watching(ledger, detector):
            attendance.leave(ledger, detector, going)
    has_missed = False
    for detector, template in enumerate(contents.templates.values()):
        waits = backfills and ledger.watched > 0 and not isinstance(template, External)
        if detector in ledger.log.absent and not waits:
            has_missed |= attendance.join(ledger, detector, going)
    watching = set(range(len(contents.templates))) - ledger.log.absent
    attendance.share(ledger, watching, ledger.log.streams["watched"] if has_missed else None)


def _recount(contents: Contents, settings: Settings) -> None:
    ledger, names = contents.ledger, list(contents.templates)
    too_old = attendance.recount(ledger, settings)
    length = queries.lengths(ledger, np.array([too_old.ticks], float)).item()
    causes = []
    if too_old.ticks:
        unit = "" if settings.timed else " samples"
        causes.append(f"the oldest {formatting.length(length, settings.unit)}{unit} watched")
    if noisy := [repr(names[number]) for number in too_old.detectors if number < len(names)]:
        causes.append(f"the older alarms of {formatting.listed(noisy)}")
    if causes:
        log.warning(
            "the runs were counted again by the new rules. Too old for that, and so counted as "
            "before: %s",
            "; ".join(causes),
        )
    else:
        log.info("all the runs were counted again by the new rules")


def _sources(stored: list[tuple[str, str]], active: int, wanted: Mapping[str, str]) -> list[int]:
    """For each wanted name and fingerprint, finds the stored detector that it follows, or -1."""
    sources: dict[str, int] = {}
    # Retired detectors may share a name, so each is offered on its own.
    for numbers in [range(active), *([number] for number in range(active, len(stored)))]:
        number_of = {stored[number][0]: number for number in numbers}
        left = {name: fingerprint for name, fingerprint in wanted.items() if name not in sources}
        olds = identity.sources(dict(stored[number] for number in numbers), left)
        sources |= {
            new: number_of[old] for new, old in zip(left, olds, strict=True) if old is not None
        }
    return [sources.get(name, -1) for name in wanted]


def _template(parts: Mapping[str, bytes], number: int) -> object:
    try:
        return pickles.loads(parts[f"template/{number}"])
    except MemoryError:
        raise
    except Exception:  # unpickling runs the class's own code, which may raise anything
        return _Lost()
