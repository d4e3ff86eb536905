# Conjugation renames points: s (1,2) s^-1 = (s(1), s(2)).
study: perm compose
permutations: ["(1,2,3,4)", "(1,2)", "(1,2,3,4)^-1"]
matrices: true
expect:
  cycles: [[2, 3]]
  homomorphism.holds: true
