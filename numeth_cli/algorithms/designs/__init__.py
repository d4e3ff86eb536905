"""Experimental designs, and their properties as measured from the matrix."""
