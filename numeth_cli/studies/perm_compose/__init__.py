"""The `perm compose` study."""
