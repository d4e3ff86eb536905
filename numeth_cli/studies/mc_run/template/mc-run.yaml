# How far does a cantilever's tip deflect, and how often too far?
study: mc run
seed: 1                    # remove it to draw, and record, a new one each time

inputs:
  load: {dist: gumbel, mean: 1000, std: 200}             # N
  modulus: {dist: lognormal, mean: 210e9, std: 10e9}     # Pa; of the variable itself
  inertia: {low: 7.5e-6, high: 8.5e-6}                   # m^4; a range is uniform
  length: 3                                              # m; a constant

# correlation:
#   pearson: [[modulus, inertia, 0.3]]

model:                     # or python: file.py:function, or command: ./solver {load}
  expression:
    deflection: 1000 * load*length^3 / (3*modulus*inertia)   # mm

samples: 1e5
sampler: random            # sobol needs far fewer samples on a smooth model
quantiles: [0.05, 0.5, 0.95]
probabilities:
  too_soft: deflection > 9

# Stop as soon as an answer is this precise; `samples` is then the most to spend.
# precision:
#   probabilities.too_soft: {rtol: 0.1}
