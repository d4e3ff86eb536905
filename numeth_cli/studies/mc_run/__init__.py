"""`mc run`: the distribution of a model's outputs, by sampling."""
