# A product of permutations. The last acts first.
study: perm compose
permutations:
  - (1,2,3)
  - "[2, 1, 3]^-1"  # any form, raised to a power
power: 1            # of the whole product; -1 inverts it
matrices: true      # show that D(s)D(t) = D(st)
expect:
  cycles: [[1, 3]]
