# One permutation as cycles, transpositions, two rows and a matrix, with its parity and order.
study: perm decompose
# Cycles that overlap are a product, and the last acts first. A list such as [4, 1, 5, 2, 3]
# gives the images of 1, 2, ...; `file: PATH` reads any form from a file.
permutation: (1,4)(4,2)(3,5)
# Rules that the result must meet: a 3-cycle beside a 2-cycle has order 6.
expect:
  order: 6
  parity: odd
