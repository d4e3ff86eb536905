# How large is the thermal stress, given what is uncertain?
study: mc run
name: blade-stress-scatter
include: uncertain.yaml
inputs:
  E_metal: {dist: normal, mean: 150e9, std: 5e9}
model: {fem: blade-stress.yaml}
sampler: lhs
samples: 64
expect:   # the interval holds the nominal peak of the fine mesh
  outputs.metal_stress.mean.low: {max: 334e6}
  outputs.metal_stress.mean.high: {min: 334e6}
