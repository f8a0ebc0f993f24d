"""Owns the weights: applies gradients, paces the run and writes its folder."""
