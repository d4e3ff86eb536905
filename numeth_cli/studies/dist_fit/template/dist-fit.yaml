# Fit distributions to measurements. Other studies then use `{from: dist-fit}` as an input.
study: dist fit

data: synthetic-coupons.csv   # made-up data; a cell may be empty, or censored as <0.5 or >100
columns: [strength, modulus]  # with several, a copula is fitted too

# families: [normal, weibull, genextreme, {dist: t, df: 5}]
# tolerance: [0.9, 0.99]      # the B-basis and A-basis proportions
