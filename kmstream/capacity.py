"""The most of each thing that a monitor takes. Every interface refuses what goes beyond."""

# These three fill their bits in a run's key (see `runs.outcomes`).
MAX_DETECTORS = 1024
MAX_GROUPS = 127
MAX_KINDS = 31

MAX_FEATURES = 1024  # numbers in one sample of a built-in detector
MAX_EARLY_LABELS = 100_000  # labels that wait ahead of one stream's samples
MAX_SHARED_INCIDENTS = 10_000  # Each is held for good, and is read at every snapshot.
