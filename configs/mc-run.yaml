# A product of lognormal variables is lognormal, so every statistic has a closed form:
# log(stress) is normal, with mean 5 and standard deviation 0.25.
study: mc run
seed: 1
inputs:
  load: {dist: lognormal, log_mean: 9, log_std: 0.2}
  area: {dist: lognormal, log_mean: 4, log_std: 0.15}
model:
  expression: {stress: load/area}
samples: 1e6
probabilities:
  yields: stress > 250
expect:
  outputs.stress.mean.value: {value: exp(5 + 0.25^2/2), rtol: 1e-3}
  outputs.stress.quantiles.2.value: {value: exp(5 + 0.25*1.644854), rtol: 3e-3}
  probabilities.yields.value: {value: 0.018497, rtol: 0.03}
