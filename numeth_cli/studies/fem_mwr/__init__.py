"""The `fem mwr` study."""
