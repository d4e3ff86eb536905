# The smallest tie rod that fails once in a thousand, when the area itself has a 5% tolerance.
# The log of stress/strength is normal, which gives the exact answer.
study: opt minimize
seed: 1
inputs:
  nominal: {low: 100, high: 2000, start: 1000}                      # mm²
  area: {dist: lognormal, log_mean: log(nominal), log_std: 0.05}
  load: {dist: lognormal, log_mean: log(1e5), log_std: 0.2}         # N
  strength: {dist: lognormal, log_mean: log(300), log_std: 0.1}     # MPa
model:
  expression: {stress: load/area}
variables: [nominal]
samples: 65536
objective: nominal
constraints:
  - prob(stress > strength) <= 1e-3
expect:
  optimum.nominal: {value: 1e5/300*exp(3.090232*sqrt(0.0525)), rtol: 0.02}
