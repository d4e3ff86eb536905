# Which inputs matter to a cantilever's deflection? Run with: numeth mc sensitivity mc-sensitivity.yaml
study: mc sensitivity
seed: 1

inputs:
  load: {dist: lognormal, mean: 1000, std: 150}       # N
  modulus: {dist: lognormal, mean: 210e9, std: 10e9}  # Pa
  height: {dist: lognormal, mean: 0.05, std: 0.0015}  # m
  width: {dist: lognormal, mean: 0.03, std: 0.0002}   # m
  length: 1.2                                         # m

model:
  expression:
    deflection: 4 * load * length^3 / (modulus * width * height^3)

# sobol, or pce (far fewer runs of a smooth model), morris (screening),
# given_data (correlated inputs, or a table) or local (gradients).
method: sobol
samples: 4096          # the model runs samples × (inputs + 2) times
# second_order: true
# groups: {section: [height, width]}

# For a product of lognormal inputs the indices are known in closed form.
expect:
  outputs.deflection.first.load.value: {value: 0.6778, atol: 0.02}
