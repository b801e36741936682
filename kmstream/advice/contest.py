from kmstream.advice.assessment import is_standing  # noqa: F401 FORWARD
