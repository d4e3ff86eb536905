# A section of an internally cooled turbine blade under a thermal barrier coating.
# The shape and the numbers are synthetic, but of the usual size. Units: m, W and K.
study: fem solve
parameters:
  t_coat: 0.0003   # thickness of the coating
  k_coat: 1.0      # its conductivity
  k_metal: 22
  h_gas: 3000      # heat-transfer coefficient on the flanks; it doubles at the nose
  h_cool: 3500     # and in the cooling passages
  T_gas: 1650
  T_cool: 750
  x_probe: 0.0016  # where the thermocouple sits; columns of a data table may move it
  y_probe: 0.0075
mesh:
  polygon:
    region: metal
    points: [[0, 0.004], [0.003, 0.0105], [0.012, 0.0152], [0.023, 0.0135], [0.033, 0.006],
             [0.0405, -0.0045], [0.0403, -0.0070], [0.0378, -0.0068], [0.029, 0.0005],
             [0.020, 0.0035], [0.011, 0.0022], [0.004, -0.0002]]
    smooth: true
    edges: gas
    holes:
      - {circle: {center: [0.0048, 0.0055], radius: 0.0030}, edges: coolant}
      - {circle: {center: [0.0131, 0.0090], radius: 0.0040}, edges: coolant}
      - {circle: {center: [0.0222, 0.0085], radius: 0.0031}, edges: coolant}
      - {circle: {center: [0.0293, 0.0048], radius: 0.0020}, edges: coolant}
      - {circle: {center: [0.0341, 0.0003], radius: 0.0014}, edges: coolant}
      - {circle: {center: [0.0380, -0.0042], radius: 0.0011}, edges: coolant}
    layers:
      coating: {covers: gas, thickness: t_coat, cells: 1}
    size: 0.0018
degree: 2
conductivity: {metal: k_metal, coating: k_coat}
boundaries:
  gas:
    robin:
      h: h_gas * (1 + exp(-(x^2 + (y - 0.003)^2) / 0.005^2))
      ambient: T_gas
  coolant: {robin: {h: h_cool, ambient: T_cool}}
outputs:
  metal_peak: {max: metal}
  surface_peak: {max: coating}
  heat: {inflow: gas}   # W for each metre of span
  thermocouple: {point: [x_probe, y_probe]}
expect:   # from scikit-fem on the same mesh: benchmarks/blade.py
  outputs.metal_peak: {value: 1284.5, atol: 0.1}
