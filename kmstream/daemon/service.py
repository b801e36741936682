"""Starts the daemon's parts in order, and stops them in the reverse order."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Self

import msgspec
from starlette.responses import JSONResponse
from starlette.types import ASGIApp

from kmstream import formatting
from kmstream.daemon import sources
from kmstream.daemon.config import Config, listed
from kmstream.daemon.hangs import HangWatch
from kmstream.daemon.health import Traffic
from kmstream.daemon.store.folder import StateFolder, external_detectors
from kmstream.daemon.store.samples import KeptSamples
from kmstream.daemon.store.writer import Writer
from kmstream.daemon.watching import changes_to
from kmstream.daemon.web import api, ingest, webhook
from kmstream.daemon.web.guard import Guard, is_loopback
from kmstream.daemon.web.server import serving
from kmstream.detectors import External, default_sweep, parse_specs
from kmstream.detectors.templates import Template
from kmstream.export.questions import Questions, require_among
from kmstream.monitor import Monitor
from kmstream.remote.access import secret

log = logging.getLogger(__name__)

_LIVE = "detectors", "external", "targets", "monitor"  # the keys that can change without a restart
_SOURCE_SECONDS = 5  # to stop in. What a source has not stored by then, it reads again next time.
_ENCODER = msgspec.json.Encoder(enc_hook=lambda value: value.tolist())  # numpy's types


class Daemon:
    """Serves on threads of its own, from `with` until the end of its block.

    `detectors` are templates, in place of the configuration's specs.
    """

    def __init__(
        self,
        config: Config,
        detectors: Mapping[str, Template] | None = None,
        *,
        discard_journal: bool = False,
    ) -> None:
        self.config, self.questions = config, _questions(config)
        self.stopping = threading.Event()  # for the caller to set and to wait on
        self._token = secret("KMSTREAM_TOKEN", config.token_file)
        if self._token is None and not is_loopback(config.address()[0]):
            raise ValueError(
                f"listen: {config.listen} is not loopback, so it needs a token: "
                "set KMSTREAM_TOKEN or token_file"
            )
        self._detectors = detectors or _detectors(config)
        self._discard_journal = discard_journal

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = self._recovered()
            stack.callback(folder.close)
            self._writer = Writer(folder, self.config)
            stack.callback(self._writer.close)
            readers = self._sources = sources.configured(self.config, self._writer)
            self._guard = Guard(self._application(), self._token, self._writer.traffic)
            self.url = stack.enter_context(serving(self._guard, *self.config.address()))
            for source in readers:
                stack.callback(source.join, _SOURCE_SECONDS)
            for source in readers:
                stack.callback(source.stopping.set)
                source.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def trouble(self) -> str | None:
        """Why events are refused, as /healthz says it; or None if all is well."""
        return self._writer.trouble

    @property
    def samples(self) -> KeptSamples | None:
        return self._writer.folder.samples

    @property
    def backfilling(self) -> dict[str, float]:
        """The detectors that are being run over the kept samples, and the share done."""
        backfill = self._writer.changes.backfill
        return dict.fromkeys(backfill.detectors, backfill.share) if backfill else {}

    def reconfigure(self, config: Config, detectors: Mapping[str, Template] | None = None) -> None:
        """Takes up other detectors, rules and targets; or raises, and changes nothing."""
        if halt := self._writer.halt:
            raise ValueError(halt)
        new = msgspec.structs.replace(self.config, **{key: getattr(config, key) for key in _LIVE})
        # A lower `history` forgets for good, which a file that was saved halfway must not cause.
        new.monitor = msgspec.structs.replace(new.monitor, history=self.config.monitor.history)
        questions, detectors = _questions(new), detectors or _detectors(new)
        if questions.in_use:
            require_among("targets.in_use", questions.in_use, detectors)
        self._writer.changes.ask(detectors, new.monitor.settings()).result()
        self.config, self.questions = new, questions
        self._guard.app = self._application()
        if keys := [k for k in new.__struct_fields__ if getattr(new, k) != getattr(config, k)]:
            log.warning("a change to %s needs a restart", formatting.listed(keys))

    def follow(self, path: Path, load: Callable[[], Config]) -> None:
        """Until `stopping` is set, calls `reconfigure(load())` whenever the file has changed.

        What was refused is tried again, since the cause may lie elsewhere, as in a full disk.
        """
        writer = self._writer
        for _ in changes_to(path, self.stopping, again=lambda: writer.settings_error is not None):
            try:
                self.reconfigure(load())
                writer.settings_error = None
            except Exception as error:  # it imports the user's modules, which may raise anything
                if str(error) != writer.settings_error:
                    log.error("the settings stay as they were: %s", error)
                writer.settings_error = str(error)

    def _application(self) -> ASGIApp:
        app = api.application(self._writer, self._sources, self.config, self.questions)
        app.routes.extend(webhook.routes(self._sources))
        return app

    def explaining(self, cause: str) -> AbstractContextManager[str]:
        """For a daemon that cannot start: answers every request with 503 and the cause."""
        app = Guard(JSONResponse({"error": cause}, 503), self._token, Traffic())
        return serving(app, *self.config.address())

    def _recovered(self) -> StateFolder:
        """Detectors run on a thread that is watched, as they will under the writer."""
        made: Future[StateFolder] = Future()

        def recover() -> None:
            try:
                made.set_result(StateFolder(self.config, self._detectors, self._discard_journal))
            except BaseException as error:
                made.set_exception(error)

        def abandon(_: object) -> None:
            if not made.exception():
                made.result().close()

        (thread := threading.Thread(target=recover, name="replay", daemon=True)).start()
        try:
            if hang := HangWatch(thread).join():
                with self.explaining(hang):
                    thread.join()
        except BaseException:
            made.add_done_callback(abandon)
            raise
        return made.result()

    @property
    def monitor(self) -> Monitor:
        """For reading only. A change made here would not be in the journal."""
        return self._writer.folder.state.monitor

    def submit(self, events: bytes | Iterable[Mapping[str, object]]) -> dict[str, object]:
        """As a POST to /v1/events. Returns its answer when it is durable, or raises a Refusal."""
        body = events if isinstance(events, bytes) else _ENCODER.encode_lines(events)
        delivery = ingest.delivery_of(body, self._writer.timed)
        return ingest.answer(delivery, self._writer.submit(delivery).result(), body)


def _detectors(config: Config) -> dict[str, Template]:
    detectors = parse_specs(listed(config.detectors))
    external = listed(config.external)
    if config.external is None:
        # A file that was cut short has lost the key, and alarms that are refused do not come again.
        external = [name for name in external_detectors(config.state) if name not in detectors]
        if external:
            names = formatting.listed(external)
            log.warning("external is not set, so %s stayed; `external = []` removes all", names)
    for name in external:
        if name in detectors:
            raise ValueError(f"detectors: two are named {name!r}")
        detectors[name] = External()
    return detectors or default_sweep(None)


def _questions(config: Config) -> Questions:
    try:
        questions = Questions(**msgspec.structs.asdict(config.targets))
        return questions.in_unit(config.monitor.settings().unit)
    except ValueError as error:
        raise ValueError(f"targets: {error}") from None
