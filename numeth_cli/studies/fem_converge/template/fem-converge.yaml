# Is the mesh fine enough? A square bar, heated inside and held at zero on its faces.
study: fem converge
# To check a model that you already have, replace what follows by `include: fem-solve.yaml`.

mesh:
  rectangle: {x: [0, 1], y: [0, 1], cells: 8}
degree: 1
source: 1
boundaries:
  all: {dirichlet: 0}
outputs:
  centre: {point: [0.5, 0.5]}
  average: {mean: domain}

levels: 4                   # each halves the cells, and the step of a transient
# With `exact: FORMULA`, the true errors and their rates are reported too.

# From the Fourier series.
expect:
  outputs.centre.value: {value: 0.07367135, rtol: 1e-5}
  outputs.average.value: {value: 0.03514425, rtol: 1e-5}
