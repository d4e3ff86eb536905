# A block, heated at one end, that radiates to space from the other. Its conductivity grows with u.
study: fem solve
mesh:
  box: {x: [0, 0.1], y: [0, 0.02], z: [0, 0.02], cells: [10, 2, 2]}
degree: 2
conductivity: 0.02*u
boundaries:
  left: {neumann: 20000}
  right: {radiation: {emissivity: 0.8, ambient: 0}}
outputs:
  hot_end: {mean: left}
# Kirchhoff's transform makes u² linear in x.
expect:
  outputs.hot_end: {value: sqrt(sqrt(20000/(0.8*5.670374419e-8)) + 20000*0.1/0.01), rtol: 1e-7}
