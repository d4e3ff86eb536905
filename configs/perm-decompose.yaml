# A perfect out-shuffle of 52 cards restores the deck after 8 shuffles, since 2^8 = 1 modulo 51.
study: perm decompose
permutation: [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31, 33, 35, 37, 39, 41, 43, 45,
  47, 49, 51, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 42, 44, 46,
  48, 50, 52]
expect:
  order: 8
