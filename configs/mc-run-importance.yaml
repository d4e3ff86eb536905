# A five-sigma event from 20,000 samples: the sum of four standard normals has std 2.
study: mc run
seed: 1
inputs:
  x: {dist: normal, mean: 0, std: 1, size: 4}
model:
  expression: {total: sum(x)}
probabilities:
  extreme: total > 10
samples: 20000
importance:
  proposal: cross_entropy
expect:
  probabilities.extreme.value: {value: 2.8665e-7, rtol: 0.08}
