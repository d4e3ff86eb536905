"""The `perm represent` study."""
