"""The serialization format, its migrations, and the provenance of a state."""
