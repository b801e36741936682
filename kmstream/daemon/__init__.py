"""A monitor as a service: events come by HTTP or from sources, and go through a journal."""

from kmstream.daemon.config import Config, Limits, Rules, Targets
from kmstream.daemon.intake.events import Refusal
from kmstream.daemon.service import Daemon

__all__ = ["Config", "Daemon", "Limits", "Refusal", "Rules", "Targets"]
