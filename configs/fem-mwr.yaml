# -u'' + u = x between cold ends, by collocation at Gauss points.
study: fem mwr
mesh:
  interval: {x: [0, 1]}
reaction: 1
source: x
boundaries:
  all: {dirichlet: 0}
terms: 6
weighting: collocation
outputs:
  middle: {point: 0.5}
exact: x - sinh(x)/sinh(1)
expect:
  outputs.middle: {value: 0.5 - sinh(0.5)/sinh(1), rtol: 1e-7}
