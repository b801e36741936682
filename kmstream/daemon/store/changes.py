"""Changes a running daemon's detectors and rules, and sees a new detector through its backfill."""

import logging
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future

from kmstream import formatting
from kmstream.daemon.store.backfill import Backfill, check_suitable
from kmstream.daemon.store.checkpointer import Checkpointer
from kmstream.daemon.store.folder import StateFolder
from kmstream.monitor import Settings

log = logging.getLogger(__name__)

Detectors = Mapping[str, object]


class DetectorChanges:
    def __init__(self, folder: StateFolder, checkpointer: Checkpointer) -> None:
        self._folder, self._checkpointer = folder, checkpointer
        self._asked = deque[tuple[Detectors, Settings, Future[None]]]()
        self.backfill = self._begun()

    def ask(self, detectors: Detectors, settings: Settings) -> "Future[None]":
        """From any thread. If the future fails, nothing has changed."""
        if self._folder.samples:
            check_suitable(detectors, self._folder.state.monitor.settings, self._folder.samples)
        self._asked.append((detectors, settings, future := Future[None]()))
        return future

    def work(self) -> None:
        """Call between batches, on the writer's thread."""
        while self._asked:
            detectors, settings, future = self._asked.popleft()
            try:
                self._change(detectors, settings)
                future.set_result(None)
            except Exception as error:
                future.set_exception(error)
        if self.backfill and self.backfill.is_ready:
            self._finish(self.backfill)
            self.backfill = None

    def close(self) -> None:
        if self.backfill:
            self.backfill.stop()

    def _change(self, detectors: Detectors, settings: Settings) -> None:
        self._checkpointer.wait()
        if self._folder.change(detectors, settings):
            self.close()
            self.backfill = self._begun()

    def _begun(self) -> Backfill | None:
        monitor, samples = self._folder.state.monitor, self._folder.samples
        return Backfill(monitor, samples) if monitor.awaiting_backfill and samples else None

    def _finish(self, backfill: Backfill) -> None:
        self._checkpointer.wait()
        names = formatting.listed(backfill.detectors)
        if error := backfill.finish():
            log.error("%s could not be run over the kept samples: %s", names, error)
        else:
            log.info("%s: scored on %s", names, formatting.count(backfill.count, "kept sample"))
        try:
            self._folder.save_now()
        except OSError as failure:  # then a restart repeats the backfill
            log.error("no checkpoint was made: %s", failure)
