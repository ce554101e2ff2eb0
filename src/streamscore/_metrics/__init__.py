"""Metric definitions, with one module per family and a registry for lookup by name."""

from streamscore._cpu import prefer_variant

prefer_variant(__path__)
