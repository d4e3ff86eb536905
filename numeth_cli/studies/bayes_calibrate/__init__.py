"""The `bayes calibrate` study."""
