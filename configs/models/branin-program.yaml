# Branin's function, whose standard deviation on this box is 51 and whose minimum is 5/(4 pi).
inputs:
  x1: {low: -5, high: 10}
  x2: {low: 0, high: 15}
model:
  command: ./branin.sh {x1} {x2}
  outputs: [f]
