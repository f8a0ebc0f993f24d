"""Stores steps on disk, one shard per process, and serves random batches of them."""
