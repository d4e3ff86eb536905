"""Execution backends: modules with a `start_backend` function, listed in `catalogue.BACKENDS`."""
