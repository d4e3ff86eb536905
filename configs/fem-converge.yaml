# Quadratic elements on a manufactured solution: third order in L², second in the gradient.
study: fem converge
mesh:
  rectangle: {x: [0, 1], y: [0, 1], cells: 4}
degree: 2
source: 2*pi^2*sin(pi*x)*sin(pi*y)
boundaries:
  all: {dirichlet: 0}
exact: sin(pi*x)*sin(pi*y)
outputs:
  average: {mean: domain}
expect:
  rates.l2: {value: 3, atol: 0.05}
  rates.h1: {value: 2, atol: 0.05}
  outputs.average.value: {value: 4/pi^2, rtol: 1e-7}
