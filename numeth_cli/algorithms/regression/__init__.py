"""Polynomial regression and analysis of variance."""
