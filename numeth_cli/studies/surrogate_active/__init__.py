"""The `surrogate active` study."""
