"""The kinds of model, each with a `load(binding)` function."""
