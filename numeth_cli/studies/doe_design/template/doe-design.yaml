# Plan the runs of an experiment. For a sheet to fill in at the lab:
#   numeth doe design doe-design.yaml --sheet sheet.csv
study: doe design
seed: 1                      # fixes the run order

inputs:
  temperature: {low: 160, high: 180}
  time: {low: 20, high: 40}
  speed: {low: 100, high: 1000, scale: log}
  layers: {low: 2, high: 6, integer: true}
  tool: {levels: [new, used]}

design:
  # To screen:         fractional_factorial, plackett_burman, definitive_screening
  # On a few levels:   full_factorial, orthogonal_array, parameter_study, one_at_a_time
  # For a surface:     central_composite, box_behnken, d_optimal
  # For a simulation:  lhs, sobol, halton, random (each with `runs`)
  method: fractional_factorial
  resolution: 5              # main effects and two-factor interactions are all separate
  center_points: 4           # show curvature, and measure the noise
  # replicates: 2
  # blocks: 2

response: [strength]         # the sheet's empty columns

# With a model, the runs are made and analysed at once:
# model:
#   expression: {strength: temperature*log(speed)/time + layers}
