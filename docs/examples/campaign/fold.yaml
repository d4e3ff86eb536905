study: doe design
include: factors.yaml
design: {method: foldover, extend: screened.csv}
