"""Clocks, labels and the run rules. This layer knows alarms, not detectors."""
