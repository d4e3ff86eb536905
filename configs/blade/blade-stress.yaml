# The thermal stress in a thin slice of the blade. Units: m, Pa and K.
study: fem solve
include: blade.yaml   # for its mesh and parameters; null removes what belongs to heat
conductivity: null
boundaries: null
physics: elasticity
plane: stress
parameters: {E_metal: 150e9, alpha_metal: 15e-6}
youngs_modulus: {metal: E_metal, coating: 20e9}
poisson_ratio: {metal: 0.3, coating: 0.2}
thermal_expansion: {metal: alpha_metal, coating: 11e-6}
temperature: {fem: blade.yaml}
reference_temperature: 1250   # creep relaxes the mismatch near the service temperature
remove_rigid_motion: true
outputs:
  metal_stress: {max: metal, of: von_mises}
  metal_peak: {max: metal, of: temperature}
  surface_peak: null
  heat: null
  thermocouple: null
expect:   # scikit-fem gives 334 MPa on a mesh four times as fine
  outputs.metal_stress: {value: 334e6, rtol: 0.12}
