# A thick steel tube under internal pressure and a heated bore. Units: mm, N, MPa and °C.
study: fem solve
physics: elasticity
axisymmetric: true
parameters: {bore: 100}
mesh: {rectangle: {x: [50, 100], y: [0, 10], cells: [40, 2]}}
youngs_modulus: 200000
poisson_ratio: 0.3
thermal_expansion: 1.2e-5
temperature: 20 + bore*log(100/x)/log(2)
reference_temperature: 20
boundaries:
  left: {pressure: 60}
  bottom: {displacement: {y: 0}}
  top: {displacement: {y: 0}}
outputs:
  hoop: {point: [50, 5], of: stress_hoop}
  peak: {max: domain, of: von_mises}
  axial_force: {force: top}
expect:   # 100 from Lamé's formula, and -209.82 for steady conduction
  outputs.hoop: {value: -109.82, rtol: 0.003}
