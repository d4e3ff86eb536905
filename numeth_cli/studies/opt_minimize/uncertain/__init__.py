"""Optimization under uncertainty: sample average approximation, and its validation."""
