# Fit an emulator to runs of a model. Other studies can then use it: model: {surrogate: surrogate-fit}
study: surrogate fit
seed: 1

inputs:
  length: {low: 1, high: 3}
  depth: {low: 0.05, high: 0.2}
  load: {low: 1e3, high: 1e5, scale: log}
model:                                 # or python:, command:, fem:
  expression:
    deflection: 4*load*length^3 / (2.1e11*0.1*depth^3)
design: {method: sobol, runs: 128}
# For runs that you have already, replace the three keys above:
# data: runs.csv
# factors: [length, depth, load]
# response: deflection

test: {samples: 500}                   # or {data: FILE}; cross-validation is always reported
# method: pce                          # polynomial chaos: moments and Sobol' indices too
