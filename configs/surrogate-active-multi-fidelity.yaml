# The cheap model is Branin's squared term alone. With it, 30 runs give an error below a
# five-thousandth of the function's standard deviation.
study: surrogate active
include: models/branin-program.yaml
seed: 1
initial: 10
iterations: 20
low_fidelity:
  model:
    expression:
      f: (x2 - 5.1*x1^2/(4*pi^2) + 5*x1/pi - 6)^2
  samples: 200
compare: true
test: {samples: 200}
expect:
  evaluations: 30
  low_fidelity.used: true
  test.rmse: {max: 0.01}
