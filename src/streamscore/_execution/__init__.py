"""Query execution: sources yield splits, and the executor scores them, merges them in order and locates errors."""
