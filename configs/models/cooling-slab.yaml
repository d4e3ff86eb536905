# A slab with cold faces: u = exp(-k π² t) sin(π x). The data's rows say where and when to probe.
study: fem solve
parameters: {k: 1, depth: 0.5, moment: 0.1}
mesh:
  interval: {x: [0, 1], cells: 12}
degree: 2
conductivity: k
capacity: 1
boundaries:
  all: {dirichlet: 0}
time: {end: 0.4, step: 0.01, initial: sin(pi*x)}
outputs:
  temperature: {point: [depth], time: moment}
