# Learn a model's inputs from data, and predict with what remains uncertain.
study: bayes calibrate
seed: 1
data: spring.csv
inputs:                              # the priors
  k: {dist: normal, mean: 2.5, std: 1}
model:
  expression: {force: k*stretch}     # `stretch` is a column of the data
observations:
  # To estimate the error, write `std: sigma` and give sigma a prior under `inputs`.
  force: {column: force, error: additive, std: 0.4}
predict:
  at: [{stretch: 10}]
  probabilities: {overload: force > 21}
expect:                              # this linear, Gaussian model has a closed form
  parameters.k.mean: {value: 2.03223, atol: 0.001}
