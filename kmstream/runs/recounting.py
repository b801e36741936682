from kmstream.runs.attendance import FIXED, check_change  # noqa: F401 FORWARD
