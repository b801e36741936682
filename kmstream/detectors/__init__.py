"""Change detectors, and the means to run anyone's on many streams."""

from kmstream.detectors.checks import check_detector
from kmstream.detectors.cusum import CUSUM
from kmstream.detectors.defaults import default_sweep
from kmstream.detectors.ewma import EWMA
from kmstream.detectors.npfocus import NPFocus
from kmstream.detectors.page_hinkley import PageHinkley
from kmstream.detectors.shiryaev_roberts import ShiryaevRoberts
from kmstream.detectors.spec import parse_spec, spec_of
from kmstream.detectors.templates import External, fingerprint, sweep
from kmstream.detectors.threshold import Threshold
from kmstream.detectors.window import Window

__all__ = [
    "CUSUM",
    "EWMA",
    "External",
    "NPFocus",
    "PageHinkley",
    "ShiryaevRoberts",
    "Threshold",
    "Window",
    "check_detector",
    "default_sweep",
    "fingerprint",
    "parse_spec",
    "spec_of",
    "sweep",
]
