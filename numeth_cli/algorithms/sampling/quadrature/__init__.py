"""Gauss quadrature on tensor and sparse grids."""
