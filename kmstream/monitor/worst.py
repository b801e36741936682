from kmstream.runs.trace import Miss as Miss  # FORWARD
from kmstream.runs.trace import Noise as Noise  # FORWARD
from kmstream.runs.trace import Trace

noisiest, missed = Trace.noisiest, Trace.misses  # OLD API
