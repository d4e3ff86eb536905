# The symmetries of a square as matrices: a quarter turn and a mirror.
study: perm represent
generators: ["(1,2,3,4)", "(1,3)"]
# One matrix for each generator. Instead, `representation:` may be natural, sign, standard or regular.
matrices:
  - [[i, 0], [0, -i]]
  - [[0, 1], [1, 0]]
expect:
  faithful: true
  irreducible: true
