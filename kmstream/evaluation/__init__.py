"""Detectors on recorded data.

To follow one `km.evaluate`, read in this order: `evaluate` chooses the input, `reading` turns it
into a recording, `experiment` decides what runs on which part of it, `recording` runs the
detectors, and `result` shows what they did.
"""
