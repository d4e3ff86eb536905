# The Mathieu group M11 is sharply 4-transitive, so its order is 11·10·9·8 and it has no 3-cycle.
study: perm group
generators:
  - (1,2,3,4,5,6,7,8,9,10,11)
  - (3,7,11,8)(4,10,5,6)
contains: ["(1,2,3)"]
expect:
  order: 7920
  contains: [false]
