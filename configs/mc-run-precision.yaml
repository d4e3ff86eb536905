# A stack of five parts, two of them from one machine. The run stops at the stated precision.
# Var(gap) = 5*0.02^2 + 2*0.5*0.02^2 + 0.06^2/12 = 0.0027.
study: mc run
seed: 1
inputs:
  part: {dist: normal, mean: 10, std: 0.02, size: 5}
  housing: {low: 50.07, high: 50.13}
correlation:
  pearson: [["part[0]", "part[1]", 0.5]]
model:
  expression: {gap: housing - sum(part)}
sampler: sobol
samples: 1e7
probabilities:
  jams: gap < 0
  jams_if_tight: {event: gap < 0, given: housing < 50.08}
precision:
  probabilities.jams: {rtol: 0.01}
expect:
  outputs.gap.mean.value: {value: 0.1, atol: 1e-5}
  outputs.gap.variance.value: {value: 0.0027, rtol: 2e-3}
  evaluations: {max: 2e6}
