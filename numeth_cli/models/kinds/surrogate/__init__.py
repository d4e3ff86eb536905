"""A stored surrogate as a model."""
