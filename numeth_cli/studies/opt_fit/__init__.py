"""`opt fit`: nonlinear least squares against a table of observations."""
