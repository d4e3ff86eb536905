# A spring that may stiffen. Laplace's method is exact for a linear, Gaussian model.
study: bayes calibrate
include: bayes-calibrate.yaml
method: laplace
inputs:
  c: {dist: normal, mean: 0, std: 0.01}
model:
  expression: {force: k*stretch + c*stretch^3}
expect:
  parameters.k.mean: {value: 2.005021, atol: 1e-5}
  log_evidence.value: {value: -8.401636, atol: 1e-4}
