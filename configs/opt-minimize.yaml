# The lightest round cantilever tube that carries a load without yielding or buckling locally.
# Both limits bind, so the wall is d/40 and the stress equation gives d.
study: opt minimize
seed: 1
inputs:
  diameter: {low: 0.01, high: 0.5, start: 0.2}
  wall: {low: 1e-4, high: 0.005, start: 0.004}
  load: 5000
  length: 2
model:
  expression:
    mass: 7850*length*pi*diameter*wall
    stress: 4*load*length/(pi*diameter^2*wall)
objective: mass
constraints:
  yield: stress <= 250e6
  buckling: diameter/wall <= 40
expect:
  optimum.diameter: {value: (40*4*5000*2/(pi*250e6))^(1/3), rtol: 1e-7}
  active: {length: 2}
