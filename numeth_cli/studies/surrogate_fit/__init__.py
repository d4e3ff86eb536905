"""The `surrogate fit` study."""
