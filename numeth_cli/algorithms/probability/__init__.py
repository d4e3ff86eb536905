"""Distributions, their dependence, point sets and estimators."""
