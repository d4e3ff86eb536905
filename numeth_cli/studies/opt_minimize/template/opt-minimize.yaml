# The can that holds a litre with the least metal.
study: opt minimize
seed: 1

# With a start for every variable the search is local; without, it covers the whole box.
inputs:
  radius: {low: 1, high: 20, start: 3}      # cm
  height: {low: 1, high: 40, start: 20}     # cm

# Optional. It may also be a Python function, a program or a finite-element model.
model:
  expression:
    area: 2*pi*radius*(radius + height)
    volume: pi*radius^2*height

objective: area             # add `maximize: true` to turn it round
constraints:
  - volume >= 1000

# For a model that takes minutes to run:
# method: bayesian
# max_evaluations: 40

# The best can is as tall as it is wide.
expect:
  optimum.radius: {value: (500/pi)^(1/3), rtol: 1e-6}
  optimum.height: {value: 2*(500/pi)^(1/3), rtol: 1e-6}
