"""Change detectors, and the means to run anyone's on many streams."""

from kmstream import pickles
from kmstream.detectors.builtin.chart import CUSUM, EWMA, PageHinkley, ShiryaevRoberts
from kmstream.detectors.builtin.limit import Limit, NOfM, Stuck
from kmstream.detectors.builtin.npfocus import NPFocus
from kmstream.detectors.builtin.union import AnyOf
from kmstream.detectors.builtin.window import Window
from kmstream.detectors.checks import check_detector
from kmstream.detectors.identity import fingerprint, same_detector
from kmstream.detectors.specs import parse_spec, parse_specs, spec_of
from kmstream.detectors.steps.cycle import Cycle
from kmstream.detectors.steps.distances import SPE, T2, MaxZ, Residuals, Standardise, TailZ, Whiten
from kmstream.detectors.steps.outlier import Latest, Outlier
from kmstream.detectors.steps.record import Record, Roughness, Views
from kmstream.detectors.steps.repeats import Repeats
from kmstream.detectors.steps.shift import Shift
from kmstream.detectors.steps.simple import Column, Lags, Rate, Score, Smooth
from kmstream.detectors.sweeps import default_sweep, sweep
from kmstream.detectors.wrappers import External, Restarting, Threshold, WarningLevel

pickles.alias_moved_modules(__name__)

__all__ = [
    "CUSUM",
    "EWMA",
    "SPE",
    "T2",
    "AnyOf",
    "Column",
    "Cycle",
    "External",
    "Lags",
    "Latest",
    "Limit",
    "MaxZ",
    "NOfM",
    "NPFocus",
    "Outlier",
    "PageHinkley",
    "Rate",
    "Record",
    "Repeats",
    "Residuals",
    "Restarting",
    "Roughness",
    "Score",
    "Shift",
    "ShiryaevRoberts",
    "Smooth",
    "Standardise",
    "Stuck",
    "TailZ",
    "Threshold",
    "Views",
    "WarningLevel",
    "Whiten",
    "Window",
    "check_detector",
    "default_sweep",
    "fingerprint",
    "parse_spec",
    "parse_specs",
    "same_detector",
    "spec_of",
    "sweep",
]
