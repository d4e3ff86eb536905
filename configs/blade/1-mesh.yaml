# Is the mesh fine enough?
study: fem converge
name: blade-mesh
include: blade.yaml
levels: 3
expect:   # scikit-fem gives 1284.5 on the first mesh, which should be good to 0.1%
  outputs.metal_peak.value: {value: 1284.5, rtol: 0.001}
