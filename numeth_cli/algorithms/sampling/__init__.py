"""Monte Carlo and quasi-Monte Carlo sampling and estimators."""
