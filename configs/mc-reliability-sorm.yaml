# A paraboloid at distance 3 with curvatures 0.3 and -0.1: Breitung gives Φ(-3) / √(1.9 × 0.7).
study: mc reliability
seed: 1
method: sorm
inputs:
  u: {dist: normal, mean: 0, std: 1, size: 3}
model:
  expression:
    margin: 3 - u[0] + 0.15 * u[1]^2 - 0.05 * u[2]^2
failure: margin <= 0
expect:
  design_points.0.beta: {value: 3, atol: 1e-5}
  sorm.breitung: {value: 1.17051e-3, rtol: 1e-4}
