#!/bin/sh
# A Dakota analysis driver for plate.sh. Arguments: the parameters file and the results file.
parameters_file=$1
read_variable() { awk -v name="$1" '$2 == name { print $1 }' "$parameters_file"; }
plate.sh "$(read_variable load)" "$(read_variable radius)" "$(read_variable thickness)" > "$2"
