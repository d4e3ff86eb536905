# The four-mode system again, in under a hundred evaluations.
study: mc reliability
include: mc-reliability.yaml
method: active_kriging
expect:
  probability.value: {value: 2.2228e-3, rtol: 0.15}
  evaluations: {max: 100}
