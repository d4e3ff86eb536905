# A series system with four failure modes (Waarts, 2000). The probability is 2.2228e-3 by quadrature.
study: mc reliability
seed: 1
inputs:
  a: {dist: normal, mean: 0, std: 1}
  b: {dist: normal, mean: 0, std: 1}
model:
  expression:
    along: abs(a + b) / sqrt(2) - 0.1 * (a - b)^2
    across: abs(a - b)
failure: along > 3 or across > 7 / sqrt(2)
expect:
  probability.value: {value: 2.2228e-3, rtol: 0.15}
