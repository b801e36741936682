"""Plotly figures as plain data, which is quick to make and needs no import of Plotly."""

from kmstream.export.plots.signal import Signal  # noqa: F401 FORWARD
