# The same indices from 250 evaluations and a sparse polynomial.
study: mc sensitivity
include: mc-sensitivity.yaml
method: pce
samples: 250
expect:
  outputs.y.first.a.value: {value: 0.3139, atol: 0.002}
  outputs.y.total.c.value: {value: 0.2437, atol: 0.002}
