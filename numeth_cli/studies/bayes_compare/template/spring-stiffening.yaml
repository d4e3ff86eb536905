study: bayes calibrate
include: spring-linear.yaml
inputs:
  c: {dist: normal, mean: 0, std: 0.01}
model:
  expression: {force: k*stretch + c*stretch^3}
