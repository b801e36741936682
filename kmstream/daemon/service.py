"""Starts the daemon's parts in order, and stops them in the reverse order."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec
from starlette.responses import JSONResponse
from starlette.types import ASGIApp

from kmstream import formatting
from kmstream.advice.standings import require_among
from kmstream.daemon import sources
from kmstream.daemon.config import Config, listed
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.store.folder import StateFolder, external_detectors
from kmstream.daemon.store.samples import KeptSamples
from kmstream.daemon.store.threads import HangWatch
from kmstream.daemon.store.writer import Traffic, Writer
from kmstream.daemon.web import api
from kmstream.daemon.web.server import Guard, is_loopback, serving
from kmstream.detectors import External, default_sweep, parse_specs
from kmstream.detectors.templates import Template
from kmstream.monitor import Monitor
from kmstream.remote.http import secret

log = logging.getLogger(__name__)

_LIVE_KEYS = "detectors", "external", "targets", "monitor"  # These can change without a restart.
_SOURCE_SECONDS = 5  # A source has this long to stop. What it has not stored, it will read again.
_LOOK_SECONDS, _RETRY_SECONDS = 0.5, 5.0  # for the settings file
_ENCODER = msgspec.json.Encoder(enc_hook=lambda value: value.tolist())  # for numpy's types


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
        self.config = config
        self.questions = config.targets.questions(config.monitor.settings().unit)
        self.stopping = threading.Event()  # The caller sets it, and waits on it.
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
            self._sources = sources.configured(self.config, self._writer)
            self._guard = Guard(self._application(), self._token, self._writer.traffic)
            self.url = stack.enter_context(serving(self._guard, *self.config.address()))
            # The stack unwinds in reverse, so all sources are told to stop before any is awaited.
            for source in self._sources:
                stack.callback(source.join, _SOURCE_SECONDS)
            for source in self._sources:
                stack.callback(source.stopping.set)
                source.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def monitor(self) -> Monitor:
        """It is for reading only, since a change made here would not be in the journal."""
        return self._writer.monitor

    @property
    def samples(self) -> KeptSamples | None:
        return self._writer.samples

    @property
    def trouble(self) -> str | None:
        """Why events are refused, as /healthz says it, or None if all is well."""
        return self._writer.trouble

    @property
    def backfilling(self) -> dict[str, float]:
        """The detectors that are being run over the kept samples, and the share done."""
        backfill = self._writer.backfill
        return dict.fromkeys(backfill.detectors, backfill.share) if backfill else {}

    def submit(self, events: bytes | Iterable[Mapping[str, object]]) -> dict[str, object]:
        """Like a POST to /v1/events, it answers once they are durable, or raises a Refusal."""
        body = events if isinstance(events, bytes) else _ENCODER.encode_lines(events)
        delivery = Delivery.of_request(body, self._writer.timed)
        return delivery.answer(self._writer.submit(delivery).result(), body)

    def reconfigure(self, config: Config, detectors: Mapping[str, Template] | None = None) -> None:
        """Takes up other detectors, rules and targets, or raises and changes nothing."""
        if halt := self._writer.halt:
            raise ValueError(halt)
        live = {key: getattr(config, key) for key in _LIVE_KEYS}
        new = msgspec.structs.replace(self.config, **live)
        # A lower `history` forgets for good, which a file that was saved halfway must not cause.
        new.monitor = msgspec.structs.replace(new.monitor, history=self.config.monitor.history)
        settings = new.monitor.settings()
        questions, detectors = new.targets.questions(settings.unit), detectors or _detectors(new)
        if questions.in_use:
            require_among("targets.in_use", questions.in_use, detectors)
        self._writer.change(detectors, settings)
        self.config, self.questions = new, questions
        self._guard.app = self._application()
        waiting = [
            key for key in new.__struct_fields__ if getattr(new, key) != getattr(config, key)
        ]
        if waiting:
            log.warning("a change to %s needs a restart", formatting.listed(waiting))

    def follow(self, path: Path, load: Callable[[], Config]) -> None:
        """Until `stopping` is set, calls `reconfigure(load())` whenever the file has changed."""
        writer = self._writer
        for _ in self._saves_of(path):
            try:
                self.reconfigure(load())
                writer.settings_error = None
            except Exception as error:  # Loading imports the user's modules, which raise anything.
                if str(error) != writer.settings_error:
                    log.error("the settings stay as they were: %s", error)
                writer.settings_error = str(error)

    def explaining(self, cause: str) -> AbstractContextManager[str]:
        """Answers every request with 503 and the cause, for a daemon that cannot start."""
        app = Guard(JSONResponse({"error": cause}, 503), self._token, Traffic())
        return serving(app, *self.config.address())

    def _saves_of(self, path: Path) -> Iterator[None]:
        """Yields soon after the call, and then whenever the file has new contents that settle.

        A refused file is tried again, since the cause may lie elsewhere, as in a full disk.
        """
        tried = seen = b""
        tried_at = time.monotonic()
        while not self.stopping.wait(_LOOK_SECONDS):
            text = b""
            with suppress(OSError):  # An editor may delete the file, or empty it, before it writes.
                text = path.read_bytes() if path.is_file() else b""
            was_refused = self._writer.settings_error is not None
            is_due = text != tried or (was_refused and time.monotonic() - tried_at > _RETRY_SECONDS)
            if text and text == seen and is_due:
                yield
                tried, tried_at = text, time.monotonic()
            seen = text

    def _application(self) -> ASGIApp:
        return api.application(self._writer, self._sources, self.config, self.questions)

    def _recovered(self) -> StateFolder:
        """The replay runs on a thread of its own, so that a detector that hangs can be reported."""
        recovery: Future[StateFolder] = Future()

        def recover() -> None:
            try:
                folder = StateFolder(self.config, self._detectors, self._discard_journal)
                recovery.set_result(folder)
            except BaseException as error:
                recovery.set_exception(error)

        def abandon(_: object) -> None:
            if not recovery.exception():
                recovery.result().close()

        thread = threading.Thread(target=recover, name="replay", daemon=True)
        thread.start()
        try:
            if hang := HangWatch(thread).join():
                with self.explaining(hang):
                    thread.join()
        except BaseException:
            recovery.add_done_callback(abandon)
            raise
        return recovery.result()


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
