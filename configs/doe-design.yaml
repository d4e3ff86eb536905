# Seven factors in 16 runs. The minimum-aberration 2^(7-3) has seven words of length four.
study: doe design
seed: 1
inputs:
  temperature: {low: 160, high: 180}
  time: {low: 20, high: 40}
  pressure: {low: 2, high: 3}
  speed: {low: 100, high: 1000, scale: log}
  layers: {low: 2, high: 6, integer: true}
  tool: {levels: [new, used]}
  resin: {levels: [epoxy, polyester]}
design: {method: fractional_factorial, resolution: 4}
response: [strength]
expect:
  runs: 16
  resolution: 4
  word_lengths.4: 7
  max_correlation: 0
