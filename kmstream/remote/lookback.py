from kmstream.remote.prometheus import without_repeats  # noqa: F401 FORWARD
