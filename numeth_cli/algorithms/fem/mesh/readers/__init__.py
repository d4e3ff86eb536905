"""Readers of mesh files. The entry point is `files.read_mesh`."""
