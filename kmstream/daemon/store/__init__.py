"""The write path: a delivery is journalled and then applied. Checkpoints keep the journal short."""
