from kmstream.inputs.alarms import read_outcomes  # noqa: F401 FORWARD
