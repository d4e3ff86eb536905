# The re-entrant corner of an L, where the gradient is infinite and uniform refinement is slow.
study: fem solve
mesh:
  polygon:
    points: [[0, 0], [0, -1], [1, -1], [1, 1], [-1, 1], [-1, 0]]
    size: 0.5
degree: 2
boundaries:
  all: {dirichlet: "hypot(x, y)^(2/3) * cos(2/3*atan2(y - x, x + y))"}
adapt: {tolerance: 0.001}
outputs:
  probe: {point: [0.1, 0.1]}
expect:
  outputs.probe: {value: 0.02^(1/3), rtol: 1e-4}
