"""Spec blocks, data sources and report helpers that several studies share."""
