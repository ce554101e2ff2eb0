"""Delimited text: dialect detection, tokenization and number parsing."""
