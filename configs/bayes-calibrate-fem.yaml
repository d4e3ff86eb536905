# A conductivity from readings at several depths and times, with one solve for each setting.
study: bayes calibrate
seed: 1
method: laplace
data: data/cooling.csv
inputs:
  k: {low: 0.1, high: 2, scale: log}
model:
  fem: models/cooling-slab.yaml
observations:
  temperature: {std: 0.005}
predict:
  at: [{depth: 0.5, moment: 0.3}]
expect:
  parameters.k.mean: {value: 0.5, atol: 0.002}
  predictions.0.temperature.mean: {value: exp(-0.15*pi^2), atol: 0.001}
