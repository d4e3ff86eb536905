study: doe design
include: factors.yaml
design: {method: axial, extend: folded.csv, factors: [temp, time, pH]}
