# Which inputs hardly matter? Ten trajectories of eight solves.
study: mc sensitivity
name: blade-screening
include: uncertain.yaml
method: morris
samples: 10
response: metal_peak
expect:   # the signs that physics demands
  outputs.metal_peak.mu.t_coat.high: {max: 0}
  outputs.metal_peak.mu.h_cool.high: {max: 0}
  outputs.metal_peak.mu.k_coat.low: {min: 0}
