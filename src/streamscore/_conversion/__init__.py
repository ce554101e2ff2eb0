"""Converts user input to numbers, keys and timestamps, and reports invalid values."""

from streamscore._cpu import prefer_variant

prefer_variant(__path__)
