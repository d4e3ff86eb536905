"""Linear isotropic elasticity: statics, thermal stress and natural frequencies."""
