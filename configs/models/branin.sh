#!/bin/sh
# Branin's function as an old program would give it: x1 and x2 in, six significant digits out.
LC_ALL=C exec awk 'BEGIN {
  x1 = ARGV[1]; x2 = ARGV[2]; pi = 3.141592653589793
  valley = x2 - 5.1 * (x1 / (2 * pi))^2 + 5 * x1 / pi - 6
  printf "%.5e\n", valley^2 + (10 - 10 / (8 * pi)) * cos(x1) + 10
}' "$1" "$2"
