#!/bin/sh
# Stands in for a slow solver: the peak stress in MPa of a 100 mm wide plate with a central hole,
# from a polynomial fit to the stress concentration factor. Arguments: load (N), radius, thickness (mm).
awk -v load="$1" -v radius="$2" -v thickness="$3" 'BEGIN {
  r = radius / 50
  concentration = 3 - 3.14 * r + 3.667 * r ^ 2 - 1.527 * r ^ 3
  printf "%.8g\n", concentration * load / ((50 - radius) * thickness)
}'
