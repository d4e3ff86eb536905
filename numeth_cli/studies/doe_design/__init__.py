"""The `doe design` study."""
