"""A monitor as named parts of bytes, and back.

    monitor         JSON: the format, settings, detectors' names and parameters, streams' names
    array/NAME      a NumPy .npy file of integers: counts, alarms, labels (see `runs.storage`)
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
from kmstream.compiled import Ints
from kmstream.detectors import External, identity
from kmstream.detectors.banks import Banks
from kmstream.detectors.banks.routing import Route
from kmstream.detectors.setups import Setup, setup_of
from kmstream.detectors.timing import Clock
from kmstream.monitor.rows import StreamRows
from kmstream.runs import attendance, queries, recounting, storage
from kmstream.runs.ledger import Ledger
from kmstream.runs.settings import Settings
from kmstream.signals import PAUSE, RESUME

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
    retired: list[tuple[str, str]]  # the name and fingerprint of the ledger's further detectors
    ledger: Ledger
    rows: StreamRows
    banks: Banks


def empty(templates: Mapping[str, object], ledger: Ledger) -> Contents:
    setups = {name: setup_of(template) for name, template in templates.items()}
    clock = Clock(ledger.settings.timed, ledger.settings.max_gap)
    banks = Banks(list(templates.values()), ledger.rules.first_only, clock)
    return Contents(dict(templates), setups, [], ledger, StreamRows(ledger.settings.history), banks)


def dump(contents: Contents) -> Iterator[tuple[str, bytes]]:
    """Makes one part at a time, so the monitor must not change meanwhile."""
    facts, arrays = storage.dump(contents.ledger)
    described = {
        "format": FORMAT,
        "settings": dataclasses.asdict(contents.ledger.settings),
        "detectors": [(name, it.fingerprint) for name, it in contents.setups.items()],
        "retired": contents.retired,
        "streams": contents.rows.dump(),
        "ledger": facts,
    }
    yield "monitor", json.dumps(described).encode()
    while arrays:  # the last are the packed ones, whose memory is then free for the rest
        yield _array_part(*arrays.popitem())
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
        del state  # before the next is made


def _array_part(name: str, array: NDArray[np.generic]) -> tuple[str, bytes]:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return f"array/{name}", file.getvalue()


def without_code(parts: Mapping[str, bytes], but: Collection[str]) -> Mapping[str, bytes]:
    """The checkpoint, as if the detectors that run anyone's Python could not be read.

    They keep their history, and watch nothing more. Those named in `but` are spared.
    """
    lost = {
        f"template/{number}": b""
        for number, (name, _) in enumerate(json.loads(parts["monitor"])["detectors"])
        if name not in but and runs_python(_template(parts, number))
    }
    return ChainMap(lost, cast(dict[str, bytes], parts))


def runs_python(template: object) -> bool:
    steps, detector = Route.of(template)
    is_compiled = Route((), detector).is_numeric and all(
        Route((step,), detector).is_numeric for step in steps
    )
    return not (is_compiled or isinstance(template, External))


def load(
    parts: Mapping[str, bytes],
    templates: Mapping[str, object] | None,
    rules: Mapping[str, Any],
    backfills: bool = False,
) -> Contents:
    """`rules` are settings to change.

    A detector that is new, is back or has lost its state joins now. Or, if the caller `backfills`
    it, it stays paused.
    """
    described = _described(parts)
    settings = Settings(**described["settings"] | dict(rules))
    recounting.check_change(Settings(**described["settings"]), settings)
    active = dict(described["detectors"])
    stored = [*active.items(), *map(tuple, described.get("retired", []))]
    if templates is None:
        templates = {name: _template(parts, number) for number, name in enumerate(active)}
        setups = {
            name: dataclasses.replace(setup_of(templates[name]), fingerprint=fingerprint)
            for name, fingerprint in active.items()
        }
    else:
        setups = {name: setup_of(template) for name, template in templates.items()}
    sources = _sources(stored, len(active), {name: it.fingerprint for name, it in setups.items()})
    retired = [number for number in range(len(stored)) if number not in sources]
    del retired[min(MAX_RETIRED, MAX_DETECTORS - len(sources)) :]
    ledger, rows = _history(parts, described, sources + retired, settings.history)
    contents = empty(templates, ledger)._replace(
        setups=setups, retired=[stored[n] for n in retired], rows=rows
    )

    going = rows.going()
    names = contents.rows.names()
    contents.banks.open(going, [names[row] for row in going.tolist()])
    saved = going if described["format"] >= 3 else _without_idle(ledger, rows)
    stateless = list(range(len(sources), len(sources) + len(retired)))
    for number, (source, name) in enumerate(zip(sources, templates, strict=True)):
        state = None if isinstance(templates[name], _Lost) else parts.get(f"state/{source}")
        if source not in range(len(active)):
            stateless.append(number)
        elif not contents.banks.load(number, state, saved):
            stateless.append(number)
            log.warning("detector %r starts afresh: its state could not be restored", name)
        del state
    _seat(contents, stateless, backfills)
    if settings.differences(ledger.settings):
        _recount(contents, settings)
    return contents


def load_history(parts: Mapping[str, bytes]) -> tuple[Ledger, StreamRows]:
    """The streams and their labels, with no detector. It opens no pickle, so it runs no code."""
    described = _described(parts)
    return _history(parts, described, [0], described["settings"]["history"])


def fingerprints(parts: Mapping[str, bytes]) -> dict[str, str]:
    """By name, of the detectors that were not retired."""
    return dict(_described(parts)["detectors"])


def _described(parts: Mapping[str, bytes]) -> dict[str, Any]:
    described: dict[str, Any] = json.loads(parts.get("monitor", "{}"))
    if (found := described.get("format")) not in range(1, FORMAT + 1):
        raise ValueError(f"the checkpoint has format {found}; this release reads up to {FORMAT}")
    return described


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
    return storage.restore(settings, described["ledger"], arrays, sources), rows


def _without_idle(ledger: Ledger, rows: StreamRows) -> Ints:
    """Before format 3 an idle stream's detectors had no state, so their open runs end there."""
    idle = np.fromiter(rows.idle.values(), np.int64)
    for detector, turns in enumerate(ledger.attendance):
        if turns:
            attendance.signal_now(ledger, detector, idle, PAUSE)
        if attendance.is_watching(ledger, detector):
            attendance.signal_now(ledger, detector, idle, RESUME)
    return np.fromiter(rows.open.values(), np.int64)


def _seat(contents: Contents, stateless: Collection[int], backfills: bool) -> None:
    ledger, going = contents.ledger, contents.rows.going()
    for detector in range(ledger.log.detectors):
        if detector in stateless or not attendance.is_watching(ledger, detector):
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
    too_old = recounting.recount(ledger, settings)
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
    """For each wanted name and fingerprint, the stored detector whose history it keeps, or -1."""
    found: dict[str, int] = {}
    # Retired detectors may share a name, so each is offered on its own.
    for numbers in [range(active), *([number] for number in range(active, len(stored)))]:
        number_of = {stored[number][0]: number for number in numbers}
        left = {name: fingerprint for name, fingerprint in wanted.items() if name not in found}
        olds = identity.sources(dict(stored[number] for number in numbers), left)
        found |= {
            new: number_of[old] for new, old in zip(left, olds, strict=True) if old is not None
        }
    return [found.get(name, -1) for name in wanted]


def _template(parts: Mapping[str, bytes], number: int) -> object:
    try:
        return pickles.loads(parts[f"template/{number}"])
    except MemoryError:
        raise
    except Exception:  # unpickling runs the class's own code, which may raise anything
        return _Lost()
