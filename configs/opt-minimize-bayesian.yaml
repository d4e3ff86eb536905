# Branin's function in 30 runs. Its least value is 5/(4 pi).
study: opt minimize
seed: 1
method: bayesian
max_evaluations: 30
inputs:
  a: {low: -5, high: 10}
  b: {low: 0, high: 15}
model:
  expression:
    f: (b - 5.1*a^2/(4*pi^2) + 5*a/pi - 6)^2 + 10*(1 - 1/(8*pi))*cos(a) + 10
objective: f
expect:
  objective: {value: 5/(4*pi), atol: 2e-3}
  evaluations: 30
