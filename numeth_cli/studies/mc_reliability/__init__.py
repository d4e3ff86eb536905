"""The `mc reliability` study."""
