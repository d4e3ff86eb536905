# Friedman's function with noise of a known size, 0.5, made by a fast oscillation of a sixth input
# that no 200 runs can resolve. The surrogate should find that noise, and little error beyond it.
study: surrogate fit
seed: 1
inputs:
  x: {low: 0, high: 1, size: 6}
model:
  expression:
    _noise: 0.5*sqrt(2)*sin(1e7*x[5]^2)
    y: 10*sin(pi*x[0]*x[1]) + 20*(x[2] - 0.5)^2 + 10*x[3] + 5*x[4] + _noise
design: {method: sobol, runs: 200}
test: {samples: 1000}
expect:
  noise_std: {value: 0.5, rtol: 0.25}
  test.rmse: {min: 0.47, max: 0.6}
  test.coverage: {min: 0.9}
