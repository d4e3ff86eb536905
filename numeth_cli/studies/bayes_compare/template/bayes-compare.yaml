# Weigh several models of the same data by their evidence.
study: bayes compare
seed: 1
candidates:                           # each is a `bayes calibrate` spec
  linear: spring-linear.yaml
  stiffening: spring-stiffening.yaml
priors: {linear: 1, stiffening: 1}    # up to a factor
predict:                              # averaged over the candidates
  at: [{stretch: 10}]
expect:                               # both evidences have closed forms
  candidates.linear.probability: {value: 0.8595, atol: 0.003}
