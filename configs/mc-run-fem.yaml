# The lagged pipe as a model: the lagging's thickness moves the mesh.
study: mc run
seed: 1
samples: 2000
sampler: lhs
inputs:
  lagging: {low: 0.01, high: 0.03}
model:
  fem: fem-solve.yaml
quantiles: [0.5]
# The loss falls as the lagging grows, so its median is the loss at 0.02.
expect:
  outputs.loss.quantiles.0.value:
    {value: 2*pi*160 / (log(5/4)/45 + log(7/5)/0.04 + 1/(0.07*10)), rtol: 2e-3}
