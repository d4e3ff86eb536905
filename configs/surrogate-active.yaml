# Uncertainty sampling against plain Sobol' points, on a program that prints six digits.
# Rounding a value above 100 to six digits alone leaves an RMSE of 0.001/sqrt(12) = 2.9e-4.
study: surrogate active
include: models/branin-program.yaml
seed: 1
initial: 10
iterations: 190
acquisition: variance
compare: true
test: {samples: 300}
expect:
  evaluations: 200
  history: {length: 191}
  test.rmse: {max: 2.9e-4}
  test.coverage: {min: 0.88}
