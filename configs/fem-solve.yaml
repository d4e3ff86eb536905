# Heat loss from a lagged steam pipe, in W for each metre.
study: fem solve
parameters: {lagging: 0.02}
mesh:
  polygon:
    circle: {center: [0, 0], radius: 0.05}
    edges: air
    region: steel
    holes: [{circle: {center: [0, 0], radius: 0.04}, edges: steam}]
    layers:
      wool: {covers: air, thickness: lagging, cells: 4}
    size: 0.004
degree: 2
conductivity: {steel: 45, wool: 0.04}
boundaries:
  steam: {dirichlet: 180}
  air: {robin: {h: 10, ambient: 20}}
outputs:
  loss: {inflow: steam}
  surface: {mean: air}
expect:
  outputs.loss: {value: 2*pi*160 / (log(5/4)/45 + log(7/5)/0.04 + 1/(0.07*10)), rtol: 1e-3}
