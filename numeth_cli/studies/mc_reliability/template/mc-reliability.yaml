# How likely is a tie rod to yield? Run with: numeth mc reliability mc-reliability.yaml
study: mc reliability
seed: 1

inputs:
  load: {dist: lognormal, mean: 40e3, std: 8e3}       # N
  strength: {dist: lognormal, mean: 300e6, std: 21e6} # Pa
  diameter: {dist: lognormal, mean: 0.02, std: 2e-4}  # m

model:
  expression:
    stress: load / (pi * diameter^2 / 4)

# Any condition on outputs and inputs; join several with `or` and `and`.
failure: stress > strength

# auto, or form, sorm, monte_carlo, importance, subset, active_kriging.
method: auto
# Stop when the standard error is this share of the probability.
target_cov: 0.05

# With lognormal inputs the answer is known in closed form.
expect:
  probability.value: {value: 1.712e-05, rtol: 0.2}
