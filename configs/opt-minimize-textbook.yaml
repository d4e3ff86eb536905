# Rosenbrock's valley. Try --set method=newton or steepest_descent, and compare the paths.
study: opt minimize
seed: 1
method: conjugate_gradient
inputs:
  x: {start: -1.2}
  y: {start: 1}
objective: 100*(y - x^2)^2 + (1 - x)^2
expect:
  optimum.x: {value: 1, atol: 1e-3}
  optimum.y: {value: 1, atol: 1e-3}
