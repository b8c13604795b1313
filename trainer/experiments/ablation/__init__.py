"""Runs `fit` and `evaluate` for each arm and seed of a list, and reports means and spreads."""
