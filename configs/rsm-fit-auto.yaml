# Cross-validation finds the degree of a cubic, and `compare` shows the error at other sizes.
study: rsm fit
seed: 1
inputs:
  a: {low: -1, high: 2}
  b: {low: 0.1, high: 10, scale: log}
model:
  expression: {y: 1 + a^3 - 2*a*log(b)}
design: {method: lhs, runs: 80}
degree: auto
compare: true
expect:
  degree: 3
  coefficients.a*log(b).value: {value: -2, rtol: 1e-9}
