"""A finite-element spec as a model."""
