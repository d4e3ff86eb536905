"""The `perm group` study."""
