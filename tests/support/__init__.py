"""Helpers, sample data and reference implementations that the tests and the benchmarks share."""
