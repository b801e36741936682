from kmstream.runs.inbox import admit_older  # noqa: F401 FORWARD
