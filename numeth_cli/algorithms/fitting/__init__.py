"""Distributions and copulas fitted to measurements by maximum likelihood."""
