# A spring's stiffness from a synthetic pull test. The model is linear and Gaussian, so the expected
# values are closed forms.
study: bayes calibrate
seed: 1
data: data/spring.csv
inputs:
  k: {dist: normal, mean: 2.5, std: 1}
model:
  expression: {force: k*stretch}
observations:
  force: {column: force, error: additive, std: 0.4}
predict:
  at: [{stretch: 10}]
  probabilities: {overload: force > 21}
expect:
  parameters.k.mean: {value: 2.03223, atol: 0.001}
  parameters.k.std: {value: 0.027995, rtol: 0.02}
  log_evidence.value: {value: -6.59045, atol: 0.02}
  predictions.0.probabilities.overload.value: {value: 0.08256, atol: 0.007}
