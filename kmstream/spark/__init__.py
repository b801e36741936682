"""Fleets beyond one machine, on PySpark 4.

Streams are independent and counts of runs add. So streams are hashed into shards, each shard has
an ordinary `Monitor`, and the shards' snapshots are summed.
"""

from importlib.util import find_spec

if find_spec("pyspark") is None:
    raise ModuleNotFoundError("kmstream.spark needs PySpark: pip install 'kmstream[spark]'")

from kmstream.spark.job import Live, evaluate, watch

__all__ = ["Live", "evaluate", "watch"]
