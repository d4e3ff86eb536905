# The symmetries of a square whose corners are 1, 2, 3, 4.
study: perm group
generators:  # or `named: D4`, or a multiplication `table`
  - (1,2,3,4)
  - (1,3)
contains: ["(2,4)", "(1,2)"]  # quoted, because of the commas
expect:
  order: 8
  contains: [true, false]
