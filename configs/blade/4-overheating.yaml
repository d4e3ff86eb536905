# How likely is the metal to overheat?
study: mc reliability
name: blade-overheating
include: uncertain.yaml
failure: metal_peak > 1350
expect:   # from scikit-fem and brute-force sampling: benchmarks/blade.py
  probability.value: {value: 0.00958, rtol: 0.15}
