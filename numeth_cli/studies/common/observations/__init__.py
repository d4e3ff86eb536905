"""The `data` and `observations` blocks."""
