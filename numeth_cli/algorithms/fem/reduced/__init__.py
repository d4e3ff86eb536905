"""A reduced basis with an error bound, for problems that are affine in their parameters."""
