"""Scores snapshots of the policy on an environment of its own."""
