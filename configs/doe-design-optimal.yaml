# Two of a mixture's three components. The D-optimal design for a quadratic on a triangle
# is its corners and the middles of its edges, whose least distance is 1/2.
study: doe design
seed: 1
inputs:
  resin: {low: 0, high: 1}
  filler: {low: 0, high: 1}
design:
  method: d_optimal
  runs: 6
  degree: 2
  constraints: [resin + filler <= 1]
expect:
  min_distance: {value: 0.5, atol: 1e-12}
  max_correlation: {value: 0.5, atol: 1e-12}
