from kmstream.runs.incidents import recoveries  # noqa: F401 FORWARD
