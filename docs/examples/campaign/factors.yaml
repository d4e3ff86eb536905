# A batch reaction. The readings in the sheets are simulated.
inputs:
  temp: {low: 60, high: 80, step: 1}
  time: {low: 20, high: 60, step: 1}
  pH: {low: 4, high: 7, step: 0.1}
  stirring: {low: 200, high: 400, step: 10}
  dosing: {low: 2, high: 6, step: 0.5}
  solvent: {low: 40, high: 60, step: 1}
response: [yield, impurity]
seed: 1
