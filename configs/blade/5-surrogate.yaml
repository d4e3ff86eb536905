# An emulator, for when the model has grown too slow to sample.
study: surrogate fit
name: blade-surrogate
include: uncertain.yaml
design: {method: sobol, runs: 64}
response: metal_peak
test: {samples: 200}
expect:   # far inside the peak's scatter of 29 K
  test.rmse: {max: 0.2}
  test.coverage: {min: 0.88}
