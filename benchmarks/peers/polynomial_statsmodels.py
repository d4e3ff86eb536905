"""A full polynomial with standard errors and PRESS: ROWS FACTORS DEGREE."""

import json
import sys

import numpy as np
from statsmodels.regression.linear_model import OLS

rows, factors, degree = map(int, sys.argv[1:])
x = np.random.default_rng(1).uniform(-1, 1, (factors, rows))
y = np.cos(x.mean(axis=0)) / (2 + x[0] * x[1])

# Each product of one degree, with its last factor, gives those of the next.
columns, layer = [np.ones(rows)], [(0, np.ones(rows))]
for _ in range(degree):
    layer = [(j, column * x[j]) for last, column in layer for j in range(last, factors)]
    columns += [column for _, column in layer]

fit = OLS(y, np.column_stack(columns)).fit()
predicted_r2 = 1 - fit.get_influence().ess_press / fit.centered_tss
print(json.dumps({"predicted_r2": predicted_r2, "std_errors": fit.bse.tolist()}))
