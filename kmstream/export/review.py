from kmstream.export.results import review  # noqa: F401 FORWARD
