# A coated wall between hot gas and coolant. Units: m, W and K.
study: fem solve

# Any formula may use these, and another study may vary them: `model: {fem: fem-solve.yaml}`.
parameters: {t_coat: 0.0005, k_coat: 1, h_gas: 3000}

mesh:                       # or interval, box, polygon, or `file: part.msh`
  rectangle: {x: [0, t_coat, t_coat + 0.003], y: [0, 0.01], cells: [[4, 12], 20]}
degree: 2                   # quadratic elements

regions:
  coating: x < t_coat
  metal: x > t_coat
conductivity: {coating: k_coat, metal: 20}    # formulas may use x, y, z, t and u

boundaries:                 # also dirichlet, neumann and radiation; the rest is insulated
  left: {robin: {h: h_gas, ambient: 1500}}
  right: {robin: {h: 1000, ambient: 600}}

# For a transient:
# capacity: {coating: 2.5e6, metal: 4e6}
# time: {end: 60, step: 0.5, initial: 600}

outputs:                    # also point, min, mean and integral
  metal_peak: {max: metal}
  heat: {inflow: left}      # W for each metre of depth

# Four resistances in series.
expect:
  outputs.heat: {value: 0.01*900 / (1/3000 + 0.0005/1 + 0.003/20 + 1/1000), rtol: 1e-8}
