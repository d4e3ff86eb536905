inputs:
  load: {dist: gumbel, mean: 20000, std: 2500}
  radius: {dist: normal, mean: 12, std: 0.4}
  thickness: {dist: normal, mean: 7, std: 0.1}
  strength: {dist: lognormal, mean: 355, std: 25}
model:
  command: ./plate.sh {load} {radius} {thickness}
  outputs: [stress]
  derived: {margin: strength - stress}
seed: 1
