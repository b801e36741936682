"""What a bank of detectors reports about a sample."""

PAUSE = 0  # the detector raised, so it is not watching
RESUME = 1  # it took a sample again
ALARM = 2
