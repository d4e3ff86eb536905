"""The `surrogate predict` study."""
