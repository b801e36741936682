"""Runs detectors on many streams: built-in ones as compiled code, and others as Python objects."""
