"""Answers within a budget of model runs, through a surrogate of the model's outputs."""
