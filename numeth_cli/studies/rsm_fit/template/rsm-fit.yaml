# Fit a polynomial to a table of runs, and find its best settings.
study: rsm fit

data: synthetic-yield.csv    # made-up data: name your own table or filled-in run sheet
factors: [time, temperature]
response: yield              # or a list
degree: 2                    # or auto, to choose it by cross-validation

# terms: [time, temperature, time^2]   # in place of a degree
# select: true               # keep only the terms that cross-validation supports
# compare: true              # the error against degree and rows, beside a Fourier basis
# blocks: day                # a column that groups the runs
# inputs:                    # bounds for the best point, and scales
#   time: {low: 40, high: 80, scale: log}

# To fit a simulation, replace `data` and `factors` with `inputs`, a `model` and a `design`.
