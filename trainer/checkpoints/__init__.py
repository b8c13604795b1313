"""Saves and loads checkpoints, and builds a network from its description."""
