"""The `bayes compare` study."""
