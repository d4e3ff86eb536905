# Klein's four-group from its multiplication table, by Cayley's theorem.
study: perm group
table:
  - [e, a, b, c]
  - [a, e, c, b]
  - [b, c, e, a]
  - [c, b, a, e]
expect:
  order: 4
  abelian: true
  permutations.a: (1,2)(3,4)
