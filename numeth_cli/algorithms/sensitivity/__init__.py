"""Sensitivity analysis: Sobol' indices, Morris screening and gradients."""
