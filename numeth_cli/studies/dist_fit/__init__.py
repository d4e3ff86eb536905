"""The `dist fit` study."""
