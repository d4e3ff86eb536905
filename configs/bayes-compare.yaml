# Does the spring stiffen? Both evidences are closed forms.
study: bayes compare
seed: 1
candidates:
  linear: bayes-calibrate.yaml
  stiffening: bayes-calibrate-laplace.yaml
predict:
  at: [{stretch: 10}]
expect:
  candidates.linear.probability: {value: 0.8595, atol: 0.003}
  predictions.0.force.mean: {value: 20.373, atol: 0.02}
