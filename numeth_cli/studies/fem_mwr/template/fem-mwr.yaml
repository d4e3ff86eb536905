# A fin with an insulated tip, -u'' + 4u = 0, by the method of weighted residuals.
study: fem mwr

mesh:
  interval: {x: [0, 1]}
reaction: 4
boundaries:                 # dirichlet, neumann or robin; an end left out is insulated
  left: {dirichlet: 1}

basis: polynomial           # or sine
terms: 5
weighting: galerkin         # or collocation, or least_squares

outputs:
  tip: {point: 1}
  heat: {inflow: left}
exact: cosh(2*(1 - x)) / cosh(2)    # optional

expect:
  outputs.tip: {value: 1/cosh(2), rtol: 1e-4}
