"""Scores for people and for other programs: tables, JSON, Prometheus, figures and a report."""
