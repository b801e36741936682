from kmstream.kept import as_of  # noqa: F401 FORWARD
