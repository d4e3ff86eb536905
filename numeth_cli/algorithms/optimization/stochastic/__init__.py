"""Sample statistics for optimization under uncertainty."""
