# Expected improvement finds the minimum to the program's last digit.
study: surrogate active
include: models/branin-program.yaml
seed: 1
initial: 10
iterations: 50
acquisition: expected_improvement
expect:
  best.value: {value: 0.39788736, atol: 2e-6}
