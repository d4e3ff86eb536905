# The history of a damped oscillator, with quantile bands over time.
study: mc run
seed: 1
samples: 2000
inputs:
  damping: {low: 0.05, high: 0.15}
  frequency: {low: 1.8, high: 2.2}
  t: linspace(0, 10, 500)
model:
  expression: {y: exp(-damping*frequency*t)*cos(frequency*t)}
  axes: {y: t}
  derived:
    area: integral(y, t)
    first_zero: first_crossing(y, t, 0)
probabilities: {overshoot: min(y) < -0.8}
expect:
  # The first zero is at pi/(2 frequency), whose mean is pi/0.8 ln(2.2/1.8).
  outputs.first_zero.mean.value: {value: 0.78803, rtol: 0.005}
