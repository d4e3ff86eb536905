# Sandgren's pressure vessel, whose plates come in sixteenths of an inch.
# Its least cost is known to be 6059.714.
study: opt minimize
seed: 1
inputs:
  shell: {low: 1, high: 99, integer: true}
  head: {low: 1, high: 99, integer: true}
  radius: {low: 10, high: 200}
  length: {low: 10, high: 200}
model:
  expression:
    _s: shell/16
    _h: head/16
    cost: 0.6224*_s*radius*length + 1.7781*_h*radius^2 + 3.1661*_s^2*length + 19.84*_s^2*radius
    volume: pi*radius^2*(length + 4/3*radius)
objective: cost
constraints:
  - shell/16 >= 0.0193*radius
  - head/16 >= 0.00954*radius
  - volume >= 1296000
expect:
  objective: {value: 6059.714, atol: 1e-3}
  optimum.shell: 13
  optimum.head: 7
