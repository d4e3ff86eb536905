# A rig test fixes the temperatures and measures the coating, so three unknowns remain.
# The readings are synthetic: the model at k_coat 1.15, h_gas 3200, h_cool 3300, plus 2 K of noise.
study: bayes calibrate
name: blade-calibration
include: uncertain.yaml
inputs: {t_coat: 0.0003, k_metal: 22, T_gas: 1650, T_cool: 750}
data: synthetic-thermocouples.csv
observations:
  thermocouple: {column: T, std: 2}
expect:   # from scikit-fem and brute-force sampling: benchmarks/blade.py
  parameters.k_coat.mean: {value: 1.150, atol: 0.012}
