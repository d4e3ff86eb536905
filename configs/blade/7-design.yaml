# The thinnest coating that overheats in at most one blade of a hundred.
study: opt minimize
name: blade-design
include: uncertain.yaml
inputs:
  nominal: {low: 0.0001, high: 0.001, start: 0.0003}
  t_coat: {dist: normal, mean: nominal, std: 0.08*nominal, low: 0.5*nominal}
  k_coat: {from: blade-calibration}
  h_gas: {from: blade-calibration}
  h_cool: {from: blade-calibration}
variables: [nominal]
objective: nominal
constraints:
  - prob(metal_peak > 1350) <= 0.01
expect:   # from scikit-fem and brute-force sampling: benchmarks/blade.py
  optimum.nominal: {value: 0.0002924, rtol: 0.015}
