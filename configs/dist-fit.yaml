# Twelve made-up lifetimes, of which three outlasted the test. For an exponential distribution the
# maximum likelihood mean is the total time on test over the number of failures: 5400/9.
study: dist fit
seed: 1
data: data/synthetic-lifetimes.csv
columns: hours
families: [exponential, weibull, lognormal]
expect:
  columns.hours.fits.exponential.parameters.mean.value: {value: 600, rtol: 1e-5}
  columns.hours.fits.exponential.parameters.mean.std_error: {value: 200, rtol: 1e-3}
