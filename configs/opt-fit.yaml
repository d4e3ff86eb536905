# Michaelis-Menten kinetics. The expected values are those of Bates and Watts (1988).
study: opt fit
data: data/puromycin.csv
inputs:
  v_max: {start: 100}
  K: {start: 1, low: 0}
model:
  expression:
    rate: v_max*concentration/(K + concentration)
observations:
  rate: {column: rate}
expect:
  parameters.v_max.value: {value: 212.7, atol: 0.05}
  parameters.K.value: {value: 0.0641, atol: 0.00005}
  parameters.K.std_error: {value: 0.00828, atol: 0.00001}
