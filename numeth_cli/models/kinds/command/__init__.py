"""External programs as models."""
