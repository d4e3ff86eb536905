# The standard representation of S_n is irreducible, and its character is the fixed points less one.
study: perm represent
named: S4
representation: standard
expect:
  dimension: 3
  irreducible: true
  character.(1,2).real: 1
