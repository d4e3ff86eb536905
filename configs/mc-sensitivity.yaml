# The Ishigami function, whose indices are known in closed form. c acts only together with a.
study: mc sensitivity
seed: 1
inputs:
  a: {low: -pi, high: pi}
  b: {low: -pi, high: pi}
  c: {low: -pi, high: pi}
  idle: {low: 0, high: 1}
model:
  expression:
    y: sin(a) * (1 + 0.1 * c^4) + 7 * sin(b)^2
second_order: true
expect:
  outputs.y.first.a.value: {value: 0.3139, atol: 0.02}
  outputs.y.total.c.value: {value: 0.2437, atol: 0.02}
  outputs.y.second.a*c.value: {value: 0.2437, atol: 0.03}
  can_be_fixed.0: idle
