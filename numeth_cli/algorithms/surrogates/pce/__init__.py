"""Sparse polynomial chaos expansions (PCE)."""
