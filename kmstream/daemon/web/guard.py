from kmstream.daemon.web.server import Guard, is_loopback  # noqa: F401 FORWARD
