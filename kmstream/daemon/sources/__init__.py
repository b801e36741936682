"""Sources that the daemon reads by itself. Each library is imported only if it is configured."""

import importlib

from kmstream.daemon.config import Config
from kmstream.daemon.intake import devices
from kmstream.daemon.sources.source import Source
from kmstream.daemon.store.writer import Writer

__all__ = ["Source", "configured"]


def configured(config: Config, writer: Writer) -> list[Source]:
    sources = []
    readers = list(devices.readers(config).values())
    for name in ("mqtt", "kafka", "prometheus"):
        if settings := getattr(config, name):
            try:
                module = importlib.import_module(f"{__name__}.{name}")
            except ModuleNotFoundError as error:
                raise ValueError(f"{name}: {error}; install kmstream[{name}]") from error
            try:
                source = getattr(module, f"{name.title()}Source")(settings, config.limits, writer)
            except (ValueError, OSError) as error:
                raise ValueError(f"{name}: {error}") from error
            source.devices = readers
            sources.append(source)
    return sources
