# A flash heats one face of an insulated slab for a millisecond; the other face warms later.
study: fem solve
mesh:
  interval: {x: [0, 1], cells: 20}
degree: 2
boundaries:
  left: {neumann: "where(t < 0.001, 1000, 0)"}
time: {end: 0.5, step: 0.002, initial: 0}
outputs:
  rear: {point: 1, time: [0.1393, 0.5]}
  stored: {integral: domain}
# The rear face is halfway at t = 1.37/π² after the middle of the flash.
expect:
  outputs.rear.0: {value: 0.5, atol: 1e-3}
  outputs.stored: {value: 1, rtol: 1e-9}
