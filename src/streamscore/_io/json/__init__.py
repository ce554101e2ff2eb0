"""JSON Lines: field extraction and record parsing."""
