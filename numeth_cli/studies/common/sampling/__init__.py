"""Sampling code shared by `mc run` and `mc integrate`."""
