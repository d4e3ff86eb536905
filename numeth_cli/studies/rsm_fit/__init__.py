"""The `rsm fit` study."""
