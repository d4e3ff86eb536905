# The extension of a bar whose stiffness varies randomly along it, summed over 100 segments.
study: mc run
seed: 1
samples: 16384
sampler: sobol
inputs:
  stiffness:
    dist: lognormal
    log_mean: 0
    log_std: 0.2
    field: {kernel: matern, length: 0.2, points: "linspace(0.005, 0.995, 100)"}
model:
  expression: {extension: sum(1/stiffness)/100}
expect:
  outputs.extension.mean.value: {value: exp(0.2^2/2), rtol: 1e-3}
