"""The `fem converge` study."""
