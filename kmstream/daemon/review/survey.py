from kmstream.daemon.web.review import survey  # noqa: F401 FORWARD
