study: mc reliability
include: plate.yaml
reuse: spread
max_evaluations: 40
failure: margin < 0
expect:
  probability.value: {value: 9.465e-5, rtol: 0.05}   # by quadrature
