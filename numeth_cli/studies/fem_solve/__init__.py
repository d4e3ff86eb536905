"""The `fem solve` study."""
