"""Group-by aggregation. Each axis encodes a column as int64 keys, and each key tuple has one aggregate state."""

from streamscore._cpu import prefer_variant

prefer_variant(__path__)
