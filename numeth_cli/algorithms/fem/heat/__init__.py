"""The diffusion equation on a function space: its terms, its solution and its outputs."""
