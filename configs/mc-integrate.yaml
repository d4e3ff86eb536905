# E[cos(a + b + c)] is the product of the three characteristic functions at 1.
study: mc integrate
seed: 1
inputs:
  a: {dist: normal, mean: 0, std: 0.5}
  b: {low: -1, high: 1}
  c: {dist: triangular, low: -1, mode: 0, high: 1}
model:
  expression: {y: cos(a + b + c)}
max_evaluations: 500
expect:
  outputs.y.mean.value: {value: exp(-1/8)*sin(1)*(2 - 2*cos(1)), rtol: 1e-6}
