from kmstream.monitor.streams import Which  # noqa: F401 FORWARD
