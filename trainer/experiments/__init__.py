"""Ablations, and comparing two sets."""
