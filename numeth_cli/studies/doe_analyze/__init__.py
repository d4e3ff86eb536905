"""The `doe analyze` study."""
