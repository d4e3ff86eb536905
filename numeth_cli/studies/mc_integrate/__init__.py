"""`mc integrate`: the means of a model's outputs, by quadrature."""
