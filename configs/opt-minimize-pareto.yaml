# Mass against deflection for a square cantilever. Every size that meets the stress limit is on
# the front, so its light end is where the stress is 200 MPa.
study: opt minimize
seed: 1
inputs:
  side: {low: 0.02, high: 0.1}
model:
  expression:
    mass: 7850*side^2
    deflection: 4*1000/(210e9*side^4)
    stress: 6*1000/side^3
objectives: [mass, deflection]
constraints: [stress <= 200e6]
population: 30
expect:
  front.0.optimum.side: {value: (6000/200e6)^(1/3), rtol: 1e-6}
  front: {length: 30}
