"""Finite-element spec blocks, and their conversion to meshes and weak forms."""
