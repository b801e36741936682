"""The way from bytes on the network to batches that a monitor can take."""
