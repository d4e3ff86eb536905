"""Bayesian inference: SMC, importance sampling and the Laplace approximation."""
