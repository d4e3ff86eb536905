study: rsm fit
include: factors.yaml
data: composite.csv
factors: [temp, time, pH]
terms:
  impurity: [temp, time, pH]
transform: {impurity: log}
goals:
  yield: {maximize: [75, 90]}
  impurity: {minimize: [0.5, 2]}
