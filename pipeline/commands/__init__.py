"""The commands of `python -m pipeline`. Dask and torch are imported late, so that `--help` is quick."""
