"""Local, global and stochastic optimization."""
