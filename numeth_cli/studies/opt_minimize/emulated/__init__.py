"""Optimization within a budget of runs, on an emulator of the model's outputs."""
