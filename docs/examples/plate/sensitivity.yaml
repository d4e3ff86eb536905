study: mc sensitivity
include: plate.yaml
reuse: spread
max_evaluations: 0
expect:
  outputs.stress.first.load.value: {value: 0.98523, atol: 0.001}   # by quadrature
