# The mean deflection of a cantilever, to many digits from few evaluations.
study: mc integrate
seed: 1

inputs:
  load: {dist: normal, mean: 1000, std: 200}             # N
  modulus: {dist: lognormal, mean: 210e9, std: 10e9}     # Pa
  inertia: {low: 7.5e-6, high: 8.5e-6}                   # m^4
  length: 3                                              # m

model:                     # the smoother, the more digits
  expression:
    deflection: 1000 * load*length^3 / (3*modulus*inertia)   # mm

# auto: a sparse grid, checked by Sobol' points. Also sparse_grid alone; gauss, with `points`;
# or laplace, for a sharply peaked output.
method: auto
max_evaluations: 200
