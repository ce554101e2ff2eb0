"""Order-dependent aggregation: rolling windows, time decay and curves."""

from streamscore._cpu import prefer_variant

prefer_variant(__path__)
