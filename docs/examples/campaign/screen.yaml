study: doe design
include: factors.yaml
design: {method: fractional_factorial, runs: 8, center_points: 2}
power: {effect: 4, noise_std: 1}
