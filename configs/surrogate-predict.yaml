# The stored surrogate was fitted to synthetic values of y = a^2 + a*b, with a and b from 0 to 1.
study: surrogate predict
surrogate: models/quadratic-surrogate.json
points: data/quadratic-points.csv
expect:
  predictions.y.0.value: {value: 0.5, atol: 1e-9}
  predictions.y.1.value: {value: 0.22, atol: 1e-9}
  outside_region: 1
