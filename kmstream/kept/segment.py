from kmstream.kept import TIME, Segment, places_in, unbroken  # noqa: F401 FORWARD
