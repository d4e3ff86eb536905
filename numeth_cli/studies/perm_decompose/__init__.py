"""The `perm decompose` study."""
