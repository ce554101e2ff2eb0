"""Distributed execution on Dask and Spark."""
