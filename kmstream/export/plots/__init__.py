"""Plotly figures as plain data, which is quick to make and needs no import of Plotly."""
