"""The analysis of effects that `doe analyze` and `doe design` share."""
