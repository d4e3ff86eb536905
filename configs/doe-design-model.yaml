# With a model, the design is evaluated and analysed. The effect of the load on the stress
# 6 F L/(b h^2) is 6 * 1000 * 2 * mean(1/b) * mean(1/h^2) = 12000 * 15 * 62.5.
study: doe design
seed: 1
inputs:
  load: {low: 1000, high: 2000}
  width: {low: 0.05, high: 0.1}
  height: {low: 0.1, high: 0.2}
  length: 2
model:
  expression: {stress: 6*load*length/(width*height^2)}
design: {method: full_factorial}
expect:
  runs: 8
  effects.load: {value: 1.125e7, rtol: 1e-12}
