from kmstream.showcase import REAL as GROUP  # noqa: F401 FORWARD
