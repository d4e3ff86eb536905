# An unreplicated 2^4. The data are synthetic: effects of 8, -5 and 3, and twelve between 0.1 and
# 0.5 whose median is 0.3, so Lenth's pseudo standard error is 0.45.
study: doe analyze
data: data/synthetic-bonding.csv
factors: [temperature, time, pressure, tool]
response: strength
expect:
  effects.temperature: {value: 8, rtol: 1e-12}
  effects.temperature*time: {value: 3, rtol: 1e-12}
  lenth.pse: {value: 0.45, rtol: 1e-12}
  active: [temperature, time, temperature*time]
