from kmstream.inputs import history  # noqa: F401 FORWARD
