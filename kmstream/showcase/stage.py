from kmstream.showcase import demo_daemon as stage  # noqa: F401 FORWARD
