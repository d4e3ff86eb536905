"""Local optimization and optimality tests."""
