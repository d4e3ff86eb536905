# How much of the variance does each input cause?
study: mc sensitivity
name: blade-ranking
include: uncertain.yaml
method: pce
samples: 150
response: metal_peak
expect:   # from scikit-fem and brute-force sampling: benchmarks/blade.py
  outputs.metal_peak.total.k_coat.value: {value: 0.3660, atol: 0.005}
