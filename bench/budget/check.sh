#!/bin/sh
# check.sh BUDGETS: measures each figure that the file lists, in the current folder, and fails if any is over.
set -eu
# shellcheck source=bench/readme.sh
. "$ROOT/bench/readme.sh"
for variable in $(env | sed -n 's/^\(STAGETIMER_[A-Z_]*\)=.*/\1/p'); do unset "$variable"; done

# instructions CASE: those of one run of the case.
instructions() {
    [ -e instructions ] || $CC -std=c99 -O2 -pthread -I"$ROOT" "$ROOT/bench/budget/instructions.c" -o instructions
    runs=$(valgrind -q --tool=callgrind --toggle-collect='counted*' --callgrind-out-file="$1.callgrind" ./instructions "$1")
    awk -v runs="$runs" '$1 == "totals:" { printf "%.0f\n", $2 / runs }' "$1.callgrind"
}

rm -f instructions
status=0
printf '%-30s %10s %10s\n' "" measured budget
while read -r unit name budget; do
    case "$unit $name" in
    "#"*) continue ;;
    "lines header") figure=$(wc -l <"$ROOT/stagetimer.h") ;;
    "bytes readme") figure=$(added_bytes readme.c -I"$ROOT") ;;
    "bytes no_environment") figure=$(added_bytes readme.c -I"$ROOT" -DSTAGETIMER_NO_ENVIRONMENT) ;;
    "instructions "*) figure=$(instructions "$name") ;;
    *) echo "$1: there is no figure named $unit $name" >&2 && exit 2 ;;
    esac
    verdict=
    [ "$figure" -gt 0 ] || { verdict="  NOT MEASURED" && status=1; }
    [ "$figure" -le "$budget" ] || { verdict="  OVER" && status=1; }
    printf '%-30s %10d %10d%s\n' "$name, in $unit" "$figure" "$budget" "$verdict"
done <"$1"
exit $status
