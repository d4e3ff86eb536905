study: bayes calibrate
data: pull-test.csv
inputs:
  k: {dist: normal, mean: 2.5, std: 1}
model:
  expression: {force: k*stretch}
observations:
  force: {column: force, error: additive, std: 0.4}
