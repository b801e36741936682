"""`kmstream serve`: a monitor as a service."""

import gc
import logging
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from kmstream.cli import options

log = logging.getLogger("kmstream")


def serve(
    config: Annotated[
        Path | None, Argument(metavar="CONFIG.toml", help="Settings. Flags override them.")
    ] = None,
    detectors: options.Detectors = None,
    listen: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            help="By default 127.0.0.1:9750. Beyond loopback it needs KMSTREAM_TOKEN.",
        ),
    ] = None,
    state: Annotated[
        str | None, Option(metavar="DIR", help="The state folder. By default kmstream-state.")
    ] = None,
    clock: Annotated[
        Literal["sample", "time"] | None, Option(help="Count in samples, or in seconds.")
    ] = None,
    max_gap: options.MaxGap = None,
    max_delay: options.MaxDelay = None,
    lead: options.Lead = None,
    skip: options.Skip = None,
    running: Annotated[
        str | None,
        Option(metavar="CONDITION", help="Watch a stream only while this holds, as in 'rpm>100'."),
    ] = None,
    lateness: Annotated[
        str | None,
        Option(metavar="LENGTH", help="On the time clock, wait this long for older samples."),
    ] = None,
    window: options.Window = None,
    label_delay: options.LabelDelay = None,
    min_arl: options.MinArl = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Any key of the file, as in mqtt.url=mqtt://localhost. Repeatable.",
        ),
    ] = None,
    discard_journal: Annotated[
        bool,
        Option(
            "--discard-journal",
            help="After damage: go on from the checkpoint, and lose the events since.",
        ),
    ] = False,
) -> None:
    """Run a monitor as a service, with /metrics and a live page."""
    from kmstream.daemon import Daemon
    from kmstream.daemon.config import load
    from kmstream.daemon.store.folder import DaemonError, ReplayError

    flags = {
        "detectors": detectors,
        "listen": listen,
        "state": state,
        "monitor.clock": clock,
        "monitor.max_gap": max_gap,
        "monitor.max_delay": max_delay,
        "monitor.lead": lead,
        "monitor.skip": skip,
        "monitor.running": running,
        "lateness": lateness,
        "monitor.window": window,
        "monitor.label_delay": label_delay,
        "targets.min_arl": min_arl,
    }
    given = _pairs(settings or []) | {key: flag for key, flag in flags.items() if flag is not None}
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    daemon = Daemon(load(config, given), discard_journal=discard_journal)
    # The writer lets go of the GIL at every disk call, and by default would then wait 5 ms for it
    # behind a scrape.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # A full collection would pause ingest to walk through all that was imported.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with daemon:
            log.info("serving %s, with its state in %s", daemon.url, daemon.config.state)
            if config:
                # Loading imports modules. An interrupt in an import can leave Python's import lock
                # held, and the threads that must finish their writing would then wait for ever.
                following = config, lambda: load(config, given)
                threading.Thread(target=daemon.follow, args=following, daemon=True).start()
            try:
                daemon.stopping.wait()
            finally:
                daemon.stopping.set()
    except KeyboardInterrupt:
        log.info("stopped")
    except ReplayError as error:
        log.critical("%s", error, exc_info=error.__cause__)
        with suppress(KeyboardInterrupt), daemon.explaining(str(error)) as url:
            log.info("serving %s, only to say so", url)
            daemon.stopping.wait()
        raise Exit(1) from error
    except DaemonError as error:
        log.critical("%s", error)
        raise Exit(1) from error


def _pairs(settings: list[str]) -> dict[str, str | list[str]]:
    """A key that is given several times makes a list."""
    lists: dict[str, list[str]] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise ValueError("--set takes KEY=VALUE")
        lists.setdefault(key.strip(), []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in lists.items()}
