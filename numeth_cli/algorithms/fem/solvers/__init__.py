"""Linear solvers: sparse factorisation, and Krylov methods with multigrid."""
