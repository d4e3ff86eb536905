study: doe analyze
include: factors.yaml
data: screened.csv
transform: {impurity: log}
