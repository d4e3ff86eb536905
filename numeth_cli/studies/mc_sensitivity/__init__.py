"""`mc sensitivity`: global and local sensitivity analysis."""
