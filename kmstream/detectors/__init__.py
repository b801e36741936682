"""Change detectors, and the means to run anyone's on many streams."""

from kmstream.detectors.spec import parse_spec, spec_of
from kmstream.detectors.templates import External, fingerprint, sweep
from kmstream.detectors.threshold import Threshold

__all__ = ["External", "Threshold", "fingerprint", "parse_spec", "spec_of", "sweep"]
