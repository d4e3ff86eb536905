# Fit a model's parameters to a table by nonlinear least squares.
study: opt fit
data: puromycin.csv
inputs:                       # the parameters; a plain number would be held fixed
  v_max: {start: 100}
  K: {start: 1, low: 0}
model:
  expression:                 # `concentration` is a column of the data
    rate: v_max*concentration/(K + concentration)
observations:                 # the column that each output is compared with
  rate: {column: rate}        # add `std:` if the error is known, as a number or a column
expect:                       # as published by Bates and Watts
  parameters.v_max.value: {value: 212.7, atol: 0.05}
