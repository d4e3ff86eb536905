"""Specs: loading YAML, and the blocks that all studies share."""
