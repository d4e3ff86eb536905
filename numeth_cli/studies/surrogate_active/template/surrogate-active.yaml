# Build an emulator that picks each run where it is least sure.
study: surrogate active
seed: 1

inputs:
  x1: {low: -5, high: 10}
  x2: {low: 0, high: 15}
model:                                 # or python:, command:, fem:
  expression:
    f: (x2 - 5.1*x1^2/(4*pi^2) + 5*x1/pi - 6)^2 + 10*(1 - 1/(8*pi))*cos(x1) + 10

initial: 10                            # Sobol' points to start from; `data: FILE` adds earlier runs
iterations: 50                         # the most steps
target_error: 0.01                     # stop early at this RMSE
acquisition: variance                  # expected_improvement seeks the minimum instead
# batch: 4                             # runs a step, to keep four workers busy
test: {samples: 500}                   # each is a run: for a costly model, leave this out
compare: true                          # run plain Sobol' points too, and draw both curves
