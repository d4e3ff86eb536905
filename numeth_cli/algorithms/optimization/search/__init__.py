"""Global, discrete, multi-objective and surrogate-based optimization."""
