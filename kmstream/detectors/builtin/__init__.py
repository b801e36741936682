"""The built-in detectors, and what they have in common."""
