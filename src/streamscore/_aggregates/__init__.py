"""Aggregate states and their update and merge kernels."""

from streamscore._cpu import prefer_variant

prefer_variant(__path__)
