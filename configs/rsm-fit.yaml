# A face-centred composite design. The data are synthetic: a quadratic with its peak of 80 at
# (68, 148), and scatter at the five centre points whose squares sum to 0.34.
study: rsm fit
data: data/synthetic-yield.csv
factors: [time, temperature]
response: yield
degree: 2
expect:
  stationary_point.kind: maximum
  stationary_point.inputs.time: {value: 68, rtol: 1e-9}
  stationary_point.inputs.temperature: {value: 148, rtol: 1e-9}
  stationary_point.value: {value: 80, rtol: 1e-9}
  mse: {value: 0.04857142857142857, rtol: 1e-9}
