"""Loops, branches, batching and checkpoints, as operations whose parameters are recorded functions."""
