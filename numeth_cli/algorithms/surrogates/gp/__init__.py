"""Gaussian processes: kernels, the marginal likelihood, its search, and prediction."""
