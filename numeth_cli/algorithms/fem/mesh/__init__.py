"""Simplicial meshes: generation, file import, refinement, morphing and point location."""
