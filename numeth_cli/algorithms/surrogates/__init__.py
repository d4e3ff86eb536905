"""Surrogate models and active learning."""
