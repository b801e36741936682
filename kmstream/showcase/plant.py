from kmstream.showcase import Plant, true_arl  # noqa: F401 FORWARD
