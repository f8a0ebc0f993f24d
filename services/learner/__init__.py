"""Turns batches into gradients and priorities."""
