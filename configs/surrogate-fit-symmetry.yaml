# The energy of three like atoms depends on their three distances, in any order. With the symmetry,
# 60 runs give an error below a thousandth of the well's depth of one.
study: surrogate fit
seed: 1
inputs:
  r: {low: 0.8, high: 2, size: 3}
model:
  expression:
    energy: sum((1 - exp(1 - r))^2 - 1) + 0.5*prod(exp(1 - r))
symmetry: ["(r[0],r[1])", "(r[0],r[1],r[2])"]
design: {method: sobol, runs: 60}
test: {samples: 500}
expect:
  symmetry.order: 6
  symmetry.consistent: true
  test.rmse: {max: 1e-3}
