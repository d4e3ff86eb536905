study: mc run
include: plate.yaml
max_evaluations: 40
quantiles: [0.99]
expect:
  outputs.stress.mean.value: {value: 183.256, atol: 0.002}   # by quadrature
