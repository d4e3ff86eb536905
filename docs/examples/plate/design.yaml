study: opt minimize
include: plate.yaml
reuse: reliability
max_evaluations: 60
inputs:
  nominal: {low: 5, high: 10}
  thickness: {dist: normal, mean: nominal, std: 0.1}
variables: [nominal]
objective: nominal
constraints: ["prob(margin < 0) <= 1e-3"]
expect:
  objective: {value: 6.0959, rtol: 0.005}   # by quadrature
