"""Checkpoints of random weights, in the makers' layouts."""
