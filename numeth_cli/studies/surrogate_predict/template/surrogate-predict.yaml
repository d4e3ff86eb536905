# Predict with a fitted surrogate. Without a spec: numeth surrogate predict RUN points.csv
study: surrogate predict
# A run of surrogate fit, surrogate active or rsm fit: its path, its name, or `latest`.
# This example was fitted to synthetic values of y = a^2 + a*b, with a and b from 0 to 1.
surrogate: example-surrogate.json
points: points.csv                     # a column for each factor
confidence: 0.95
