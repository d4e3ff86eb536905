# Polynomial chaos of the Ishigami function, whose moments and indices are known in closed form.
study: surrogate fit
seed: 1
method: pce
inputs:
  x1: {low: -pi, high: pi}
  x2: {low: -pi, high: pi}
  x3: {low: -pi, high: pi}
model:
  expression:
    y: (1 + 0.1*x3^4)*sin(x1) + 7*sin(x2)^2
design: {method: sobol, runs: 128}
expect:
  mean.value: {value: 3.5, atol: 1e-4}
  variance.value: {value: 13.844588, atol: 1e-4}
  first.x1.value: {value: 0.313905, atol: 1e-5}
  total.x3.value: {value: 0.243684, atol: 1e-5}
